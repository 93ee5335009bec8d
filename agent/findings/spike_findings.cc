// What was different in the history, and when. None of it is an alarm: a healthy process has its
// bursts too, and only its owner knows whether this is the one that they are asking about.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "agent/findings/episode.h"
#include "agent/findings/finding.h"
#include "collectors/model/wall.h"

namespace profpack {
namespace {

constexpr double kMib = 1 << 20;
constexpr Unusual kCpuSpike{.least_rise = 0.15, .least_excess = 0.25};   // in cores
constexpr Unusual kStillness{.least_rise = 0.05, .least_excess = 0.15};  // in threads
constexpr Unusual kThrottling{.least_rise = 0.15, .least_excess = 0.4};
constexpr double kLeastStallSeconds = 0.45;
constexpr double kLeastStepBytes = 16 * kMib;
constexpr std::size_t kMostSitesTried = 64;

using Step = Timeline::Step;
using Frames = std::vector<std::uint32_t>;

double seconds_in(const Stacks::Sample& sample, std::size_t column) {
  return static_cast<double>(sample.values[column]) / 1e9;
}

const auto& heaviest_in(const auto& weights) {
  return *std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; });
}

std::string repeats_of(const Episode& episode) {
  return episode.others == 0
             ? ""
             : fmt::format("; there {} like it", episode.others == 1
                                                     ? "is 1 more"
                                                     : fmt::format("are {} more", episode.others));
}

class SpikeFinder {
 public:
  SpikeFinder(const Stacks& stacks, const Timeline& timeline, manifest::Manifest& manifest)
      : stacks_(stacks), timeline_(timeline), steps_(timeline.steps), manifest_(manifest) {}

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

  void find_stall() const {
    std::vector<Stall> stalls;
    const std::vector<Site> sites = sleeping_sites();
    for (const Site& site : sites) {
      if (const auto stall = stall_at(site)) stalls.push_back(*stall);
    }
    if (stalls.empty()) return;
    std::ranges::sort(stalls, std::greater{}, &Stall::seconds);
    const Episode largest = stalls.front().episode;
    std::erase_if(stalls, [&](const Stall& stall) {
      return stall.episode.last < largest.first || stall.episode.first > largest.last;
    });
    // Those who wait for a lock or a condition most often wait for a thread that is stuck
    // elsewhere.
    std::ranges::stable_partition(stalls, [](const Stall& stall) {
      return stall.site->kind != "lock" && stall.site->kind != "condition" &&
             stall.site->kind != "futex";
    });
    std::string text =
        fmt::format("{} that normally work{} {}", counted(stalls[0].threads, "thread"),
                    stalls[0].threads == 1 ? "s" : "", describe(stalls[0], kFunction));
    if (stalls.size() > 1) {
      text += fmt::format("; {} more {}", stalls[1].threads,
                          describe(stalls[1], name_of(stalls[1].function)));
    }
    manifest::Finding& finding = report("stall", stalls[0].episode, text);
    set_function(finding, name_of(stalls[0].function));
    for (const Stall& stall : stalls | std::views::take(3)) {
      const std::string what =
          fmt::format("{:.1f} s more than usual in {}", stall.seconds, kFunction);
      set_function(add_evidence(finding, what, lines_of(*stall.frames, stall.function)),
                   name_of(stall.function));
    }
  }

 private:
  // The function that an episode's extra CPU time was in, with what it calls.
  struct Work {
    std::uint32_t function;
    double seconds;
    Frames frames;        // of its heaviest stack
    std::string setting;  // ", under main"
  };

  // The sleeps of one kind under one function, except for idle ones.
  struct Site {
    std::string_view kind;
    std::vector<std::pair<std::size_t, const Stacks::Sample*>> samples;  // each with its step
    double still_seconds = 0;
  };
  struct Stall {
    const Site* site;
    Episode episode;
    double seconds;  // beyond the usual, in all threads
    std::size_t threads;
    const Frames* frames;
    std::uint32_t function;
  };

  [[nodiscard]] std::vector<double> rates_of(double Step::* gauge) const {
    std::vector<double> rates;
    rates.reserve(steps_.size());
    for (const Step& step : steps_) rates.push_back(std::isnan(step.*gauge) ? 0 : step.*gauge);
    return rates;
  }

  // How much a sample of each step adds to the episode's excess. Usual steps set the rate to beat.
  [[nodiscard]] std::vector<double> weights_for(const Episode& episode) const {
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

  // Those with the most time in which a thread did not run at all.
  [[nodiscard]] std::vector<Site> sleeping_sites() const {
    std::map<std::pair<std::string_view, std::uint32_t>, Site> by_function;
    for (std::size_t at = 0; at < steps_.size(); ++at) {
      for (const std::uint32_t index : steps_[at].samples) {
        const Stacks::Sample& sample = stacks_.samples[index];
        const std::string_view state = stacks_.label(sample, "state");
        const std::string_view kind = stacks_.label(sample, "kind");
        if ((state != wall::kBlocked && state != wall::kSleeping) || kind.empty()) continue;
        // A stop finds each thread somewhere else, and that place is not to blame.
        const auto function = kind == wall::kStopped ? 0 : wait_sites_.from_site(sample.frames)[0];
        Site& site = by_function.try_emplace({kind, function}, Site{kind}).first->second;
        site.samples.emplace_back(at, &sample);
        if (is_still(sample)) site.still_seconds += seconds_in(sample, Timeline::kWallColumn);
      }
    }
    std::vector<Site> sites;
    for (auto& [key, site] : by_function) {
      if (site.still_seconds >= kStillness.least_excess) sites.push_back(std::move(site));
    }
    std::ranges::sort(sites, std::greater{}, &Site::still_seconds);
    sites.resize(std::min(sites.size(), kMostSitesTried));
    return sites;
  }

  [[nodiscard]] bool is_still(const Stacks::Sample& sample) const {
    return !stacks_.label(sample, wall::kStillLabel).empty();
  }

  // The threads that ran in most of the seconds before that step.
  [[nodiscard]] std::set<std::string_view> workers_before(std::size_t end) const {
    std::map<std::string_view, std::set<std::size_t>> steps_with_work;
    for (std::size_t at = 0; at < end; ++at) {
      for (const std::uint32_t index : steps_[at].samples) {
        const Stacks::Sample& sample = stacks_.samples[index];
        if (sample.values[Timeline::kCpuColumn] == 0) continue;
        steps_with_work[stacks_.label(sample, "tid")].insert(at);
      }
    }
    std::set<std::string_view> workers;
    for (const auto& [tid, steps] : steps_with_work) {
      const bool is_proven = steps.size() >= std::clamp<std::size_t>(end / 2, 2, 10);
      if (is_proven && 2 * steps.size() > end - *steps.begin()) workers.insert(tid);
    }
    return workers;
  }

  // Where a thread often waits at a queue or an event loop, a long wait only means no work.
  [[nodiscard]] std::set<std::string_view> idlers_at(const Site& site, std::size_t end) const {
    if (site.kind != "condition" && site.kind != "futex" && site.kind != "poll" &&
        site.kind != wall::kPipe) {
      return {};
    }
    std::map<std::string_view, std::set<std::size_t>> steps_there;
    std::set<std::string_view> idlers;
    for (const auto& [at, sample] : site.samples) {
      if (at + 1 >= end || stacks_.label(*sample, "state") != wall::kSleeping) continue;
      const std::string_view tid = stacks_.label(*sample, "tid");
      steps_there[tid].insert(at);
      if (4 * steps_there[tid].size() > end) idlers.insert(tid);
    }
    return idlers;
  }

  // A single poll may find a thread in a short sleep by chance. So the episode is found in the time
  // that is proven to be one sleep, and only its size is taken from all sightings.
  [[nodiscard]] std::optional<Stall> stall_at(const Site& site) const {
    std::vector<double> rates(steps_.size());
    for (const auto& [at, sample] : site.samples) {
      if (is_still(*sample)) rates[at] += seconds_in(*sample, 0) / steps_[at].length;
    }
    const auto episode = largest_episode(timeline_, rates, kStillness);
    if (!episode) return std::nullopt;
    Episode with_edges = *episode;
    with_edges.first -= 1;
    with_edges.last = std::min(with_edges.last + 1, steps_.size() - 1);
    const std::vector<double> weights = weights_for(with_edges);
    std::set<std::string_view> workers = workers_before(episode->first);
    for (const std::string_view tid : idlers_at(site, episode->first)) workers.erase(tid);
    std::map<std::string_view, double> by_thread;
    std::map<const Frames*, double> by_stack;
    for (const auto& [at, sample] : site.samples) {
      const std::string_view tid = stacks_.label(*sample, "tid");
      if (!workers.contains(tid)) continue;
      by_thread[tid] += weights[at] * seconds_in(*sample, 0);
      if (episode->has(at)) by_stack[&sample->frames] += seconds_in(*sample, 0);
    }
    std::erase_if(by_thread, [](const auto& entry) { return entry.second < kLeastStallSeconds; });
    if (by_thread.empty() || by_stack.empty()) return std::nullopt;
    double seconds = 0;
    for (const auto& [tid, time] : by_thread) seconds += time;
    const Frames* frames = heaviest_in(by_stack).first;
    return Stall{
        &site, *episode, seconds, by_thread.size(), frames, wait_sites_.from_site(*frames)[0]};
  }

  [[nodiscard]] static std::string describe(const Stall& stall, std::string_view function) {
    const std::string_view kind = stall.site->kind;
    const std::string where = kind == wall::kStopped
                                  ? "stopped by a signal, a debugger or a freezer"
                              : kind == "other" ? fmt::format("in {}", function)
                                                : fmt::format("in {} ({})", function, kind);
    return fmt::format("stood still for about {:.1f} s, {}",
                       stall.seconds / static_cast<double>(stall.threads), where);
  }

  [[nodiscard]] std::string name_of(std::uint32_t function) const {
    return short_name(stacks_.functions[function].name);
  }

  [[nodiscard]] StackLines lines_of(const Frames& frames, std::uint32_t site) const {
    StackLines lines;
    for (const std::uint32_t frame : frames) lines.push_back(stacks_.functions[frame].name);
    lines.set_site(std::ranges::find(frames, site) - frames.begin());
    return lines;
  }

  [[nodiscard]] manifest::Finding& report(std::string_view heading, const Episode& episode,
                                          std::string_view text) const {
    return add_finding(manifest_, "recent_spike", Severity::kInfo,
                       fmt::format("{}: {} {}{}", heading, period_of(timeline_, episode), text,
                                   repeats_of(episode)));
  }

  void show(const Work& work, manifest::Finding& finding) const {
    const std::string name = name_of(work.function);
    const std::string text = fmt::format("{} more CPU time than usual in {}",
                                         value_text(work.seconds, "seconds"), kFunction);
    set_function(
        add_evidence(set_function(finding, name), text, lines_of(work.frames, work.function)),
        name);
  }

  const Stacks& stacks_;
  const Timeline& timeline_;
  const std::vector<Step>& steps_;
  manifest::Manifest& manifest_;
  SiteFinder work_sites_{stacks_, Blame::kWork};
  SiteFinder wait_sites_{stacks_, Blame::kWaiting};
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
  finder.find_stall();
  finder.find_memory_step();
  finder.find_throttling();
}

}  // namespace profpack
