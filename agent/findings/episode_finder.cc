#include "agent/findings/episode_finder.h"

#include <fmt/format.h>

namespace profpack {
namespace {

std::string repeats_of(const Episode& episode) {
  return episode.others == 0
             ? ""
             : fmt::format("; there {} like it", episode.others == 1
                                                     ? "is 1 more"
                                                     : fmt::format("are {} more", episode.others));
}

}  // namespace

std::vector<double> EpisodeFinder::weights_for(const Episode& episode) const {
  double inside = 0;
  double usual = 0;
  for (std::size_t at = 0; at < steps_.size(); ++at) {
    if (episode.has(at) || episode.is_usual[at]) {
      (episode.has(at) ? inside : usual) += steps_[at].length;
    }
  }
  std::vector<double> weights(steps_.size());
  for (std::size_t at = 0; at < steps_.size(); ++at) {
    if (episode.is_usual[at]) weights[at] = -inside / std::max(usual, 1.0);
    if (episode.has(at)) weights[at] = 1;
  }
  return weights;
}

std::string EpisodeFinder::name_of(std::uint32_t function) const {
  return short_name(stacks_.functions[function].name);
}

StackLines EpisodeFinder::lines_of(const Frames& frames, std::uint32_t site) const {
  StackLines lines;
  for (const std::uint32_t frame : frames) lines.push_back(stacks_.functions[frame].name);
  lines.set_site(std::ranges::find(frames, site) - frames.begin());
  return lines;
}

manifest::Finding& EpisodeFinder::report(std::string_view heading, const Episode& episode,
                                         std::string_view text) const {
  return add_finding(manifest_, "recent_spike", Severity::kInfo,
                     fmt::format("{}: {} {}{}", heading, period_of(timeline_, episode), text,
                                 repeats_of(episode)));
}

}  // namespace profpack
