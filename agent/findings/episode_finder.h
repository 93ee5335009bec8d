// What the finders of spikes and of stalls in a history have in common.
#pragma once

#include <algorithm>

#include "agent/findings/episode.h"
#include "agent/findings/finding.h"

namespace profpack {

class EpisodeFinder {
 public:
  EpisodeFinder(const Stacks& stacks, const Timeline& timeline, manifest::Manifest& manifest)
      : stacks_(stacks), timeline_(timeline), steps_(timeline.steps), manifest_(manifest) {}

 protected:
  using Step = Timeline::Step;
  using Frames = std::vector<std::uint32_t>;

  static double seconds_in(const Stacks::Sample& sample, std::size_t column) {
    return static_cast<double>(sample.values[column]) / 1e9;
  }

  static const auto& heaviest_in(const auto& weights) {
    return *std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; });
  }

  // How much a sample of each step adds to the episode's excess. Usual steps set the rate to beat.
  [[nodiscard]] std::vector<double> weights_for(const Episode& episode) const;
  [[nodiscard]] std::string name_of(std::uint32_t function) const;
  [[nodiscard]] StackLines lines_of(const Frames& frames, std::uint32_t site) const;
  [[nodiscard]] manifest::Finding& report(std::string_view heading, const Episode& episode,
                                          std::string_view text) const;

  const Stacks& stacks_;
  const Timeline& timeline_;
  const std::vector<Step>& steps_;
  manifest::Manifest& manifest_;
};

void find_past_stall(const Stacks& stacks, const Timeline& timeline, manifest::Manifest& manifest);

}  // namespace profpack
