// What was different in the history, and when. None of it is an alarm: a healthy process has its
// bursts too, and only its owner knows whether this is the one that they are asking about.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "agent/findings/episode_finder.h"

namespace profpack {
namespace {

constexpr double kMib = 1 << 20;
constexpr Unusual kCpuSpike{.least_rise = 0.15, .least_excess = 0.25};  // in cores
constexpr Unusual kThrottling{.least_rise = 0.15, .least_excess = 0.4};
constexpr double kLeastStepBytes = 16 * kMib;

class SpikeFinder : public EpisodeFinder {
 public:
  using EpisodeFinder::EpisodeFinder;

  void find_cpu_spike() const {
    const auto episode = largest_episode(timeline_, rates_of(&Step::running), kCpuSpike);
    if (!episode) return;
    const std::optional<Work> work = extra_work(*episode);
    const std::string where =
        work ? fmt::format("{:.0f}% of the excess was in {}{}",
                           std::min(100.0, 100 * work->seconds / episode->excess()), kFunction,
                           work->setting)
             : "no stack shows the excess";
    manifest::Finding& finding =
        report("spike", *episode,
               fmt::format("CPU was at {}, against a usual {}; {}", cores_text(episode->level),
                           cores_text(episode->usual), where));
    if (work) show(*work, finding);
  }

  void find_memory_step() const {
    std::vector<double> rises(steps_.size());
    std::vector<double> sizes;
    for (const Step& step : steps_) {
      const double before = sizes.empty() ? step.resident_bytes : sizes.back();
      sizes.push_back(std::isnan(step.resident_bytes) ? before : step.resident_bytes);
      if (sizes.back() > before) rises[sizes.size() - 1] = (sizes.back() - before) / step.length;
    }
    const auto episode = largest_episode(timeline_, rises, {kLeastStepBytes / 4, kLeastStepBytes});
    if (!episode) return;
    const double before = sizes[episode->first - 1];
    const double after = sizes[episode->last];
    if (!(after - before >= before / 20)) return;
    const std::string_view sequel = episode->last + 1 == steps_.size()    ? "was still rising"
                                    : sizes.back() > (before + after) / 2 ? "stayed"
                                                                          : "fell again";
    const std::optional<Work> work = extra_work(*episode);
    manifest::Finding& finding =
        report("step in memory", *episode,
               fmt::format("resident memory rose from {} to {}, and {}{}",
                           value_text(before, "bytes"), value_text(after, "bytes"), sequel,
                           work ? fmt::format("; meanwhile the extra CPU time was in {}{}",
                                              kFunction, work->setting)
                                : ""));
    if (work) show(*work, finding);
  }

  void find_throttling() const {
    const auto episode = largest_episode(timeline_, rates_of(&Step::throttled), kThrottling);
    if (!episode) return;
    std::ignore = report("throttling", *episode,
                         fmt::format("its cgroup's CPU quota held it back {} of the time, against "
                                     "a usual {}",
                                     share_text(episode->level, 1), share_text(episode->usual, 1)));
  }

 private:
  // The function that an episode's extra CPU time was in, with what it calls.
  struct Work {
    std::uint32_t function;
    double seconds;
    Frames frames;        // of its heaviest stack
    std::string setting;  // ", under main"
  };

  [[nodiscard]] std::vector<double> rates_of(double Step::* gauge) const {
    std::vector<double> rates;
    rates.reserve(steps_.size());
    for (const Step& step : steps_) rates.push_back(std::isnan(step.*gauge) ? 0 : step.*gauge);
    return rates;
  }

  // The innermost function that has most of the excess, however many others it calls for that.
  [[nodiscard]] std::optional<Work> extra_work(const Episode& episode) const {
    constexpr double kLeastSeconds = 0.025;
    const std::vector<double> weights = weights_for(episode);
    std::map<Frames, double> by_stack;
    for (std::size_t at = 0; at < steps_.size(); ++at) {
      for (const std::uint32_t index : steps_[at].samples) {
        const Stacks::Sample& sample = stacks_.samples[index];
        const bool is_made_up = kind_of(stacks_.functions[sample.frames[0]]) == CodeKind::kMadeUp;
        if (sample.values[Timeline::kCpuColumn] == 0 || is_made_up) continue;
        by_stack[sample.frames] += weights[at] * seconds_in(sample, Timeline::kCpuColumn);
      }
    }
    std::map<std::uint32_t, double> by_function;
    for (const auto& [frames, seconds] : by_stack) {
      for (const std::uint32_t function : std::set(frames.begin(), frames.end())) {
        if (!work_sites_.is_plumbing(function)) by_function[function] += seconds;
      }
    }
    if (by_function.empty() || heaviest_in(by_function).second < kLeastSeconds) return std::nullopt;
    const auto [outermost, most] = heaviest_in(by_function);
    std::erase_if(by_stack, [wanted = outermost](const auto& entry) {
      return std::ranges::count(entry.first, wanted) == 0;
    });
    const Frames& frames = heaviest_in(by_stack).first;
    Frames holders;  // of most of it, innermost first
    std::ranges::copy_if(frames, std::back_inserter(holders),
                         [&, least = 0.7 * most](auto each) { return by_function[each] >= least; });
    // A helper that was inlined from a header says little.
    const auto own = std::ranges::find_if_not(holders, [&](std::uint32_t each) {
      return std::ranges::any_of(std::array{".h", ".hh", ".hpp"}, [&](const char* suffix) {
        return stacks_.functions[each].file.ends_with(suffix);
      });
    });
    const std::uint32_t site = own != holders.end() ? *own : holders.front();
    return Work{site, by_function[site], frames, setting_of(site, frames, episode)};
  }

  // Names the call that the episode came by: the outermost that is not seen before it.
  [[nodiscard]] std::string setting_of(std::uint32_t site, const Frames& frames,
                                       const Episode& episode) const {
    std::set<std::uint32_t> seen;
    for (const Step& step : std::span{steps_}.first(episode.first - 1)) {
      for (const std::uint32_t index : step.samples) {
        seen.insert(stacks_.samples[index].frames.begin(), stacks_.samples[index].frames.end());
      }
    }
    auto callers = work_sites_.from_named_caller({std::ranges::find(frames, site), frames.end()});
    std::string setting;
    bool has_new = false;
    for (; !callers.empty(); callers = work_sites_.from_named_caller(callers)) {
      const bool is_new = !seen.contains(callers.front());
      if (has_new && !is_new) break;
      has_new |= is_new;
      const bool is_needed = setting.empty() && !work_sites_.is_named(site);
      if (is_new || is_needed) setting = ", under " + name_of(callers.front());
    }
    return setting;
  }

  void show(const Work& work, manifest::Finding& finding) const {
    const std::string name = name_of(work.function);
    const std::string text = fmt::format("{} more CPU time than usual in {}",
                                         value_text(work.seconds, "seconds"), kFunction);
    set_function(
        add_evidence(set_function(finding, name), text, lines_of(work.frames, work.function)),
        name);
  }

  SiteFinder work_sites_{stacks_, Blame::kWork};
};

}  // namespace

void find_recent_spikes(Contents& contents) {
  const auto stored = contents.profiles.find("recent");
  if (stored == contents.profiles.end() || !stored->second.message) return;
  const Stacks stacks = stacks_of(stored->second.message);
  const std::optional<Timeline> timeline = timeline_of(contents, stacks);
  if (!timeline) return;
  const SpikeFinder finder{stacks, *timeline, contents.manifest};
  finder.find_cpu_spike();
  find_past_stall(stacks, *timeline, contents.manifest);
  finder.find_memory_step();
  finder.find_throttling();
}

}  // namespace profpack
