// Finds the time in a history at which threads that normally work stood still.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "agent/findings/episode_finder.h"
#include "collectors/model/wall.h"

namespace profpack {
namespace {

constexpr Unusual kStillness{.least_rise = 0.05, .least_excess = 0.15};  // in threads
constexpr double kLeastStallSeconds = 0.45;
constexpr std::size_t kMostSitesTried = 64;

class StallFinder : public EpisodeFinder {
 public:
  using EpisodeFinder::EpisodeFinder;

  void find() const {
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

  SiteFinder wait_sites_{stacks_, Blame::kWaiting};
};

}  // namespace

void find_past_stall(const Stacks& stacks, const Timeline& timeline, manifest::Manifest& manifest) {
  StallFinder{stacks, timeline, manifest}.find();
}

}  // namespace profpack
