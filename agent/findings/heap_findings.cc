// The allocation sites that grew during the window.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "agent/findings/live_findings.h"
#include "agent/findings/profile_sites.h"
#include "agent/report/stacks.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

constexpr std::size_t kSitesShown = 3;

struct StackChange {
  double live_before = 0;
  double live_after = 0;
  double allocated = 0;  // in between

  [[nodiscard]] double growth() const { return live_after - live_before; }

  // Sampling noise makes a stack seem to change even if it frees as much as it allocates. Only
  // blocks that were allocated or freed in the window add to that noise.
  [[nodiscard]] double variance(double rate) const {
    const double freed = std::max(allocated - growth(), 0.0);
    return rate * std::min(2 * freed, live_before + live_after);
  }
};

// Summed over the site's stacks, or a cache that one thread fills and another renews would grow.
struct SiteChange {
  pid_t pid;
  std::string name;
  double growth = 0;
  double variance = 0;
  StackChange most;  // of the stack that grew most
  StackLines lines;

  [[nodiscard]] bool is_significant(double rate) const {
    return growth >= std::max({256.0 * 1024, 2 * rate, 4 * std::sqrt(variance)});
  }
};

using StackChanges = std::map<std::pair<pid_t, Stack>, StackChange>;  // by pid too

StackChanges changes_between(const RawProfile& before, const RawProfile& after) {
  constexpr std::size_t kAllocated = 1;
  constexpr std::size_t kLive = 3;
  StackChanges changes;
  for (const RawSample& sample : before.samples) {
    StackChange& change = changes[{sample.pid(), sample.stack}];
    change.live_before += static_cast<double>(sample.values[kLive]);
    change.allocated -= static_cast<double>(sample.values[kAllocated]);
  }
  for (const RawSample& sample : after.samples) {
    StackChange& change = changes[{sample.pid(), sample.stack}];
    change.live_after += static_cast<double>(sample.values[kLive]);
    change.allocated += static_cast<double>(sample.values[kAllocated]);
  }
  return changes;
}

// The one that grew most comes first.
std::vector<SiteChange> grown_sites(const RuleContext& context, const StackChanges& changes,
                                    double rate) {
  constexpr std::size_t kLiveBytes = 3;
  const ProfileSites finder{*profile_named(context.outcomes, "heap"), kLiveBytes, Blame::kMemory,
                            context.symbolizer};
  std::map<std::pair<pid_t, std::string>, SiteChange> sites;
  for (const auto& [key, change] : changes) {
    const auto& [pid, stack] = key;
    if (change.growth() == 0 || stack.frames.empty()) continue;
    StackLines lines = finder.lines(stack);
    const std::string name = site_of(lines);
    SiteChange& site = sites.try_emplace({pid, name}, SiteChange{pid, name}).first->second;
    site.growth += change.growth();
    site.variance += change.variance(rate);
    if (change.growth() <= site.most.growth()) continue;
    site.most = change;
    site.lines = std::move(lines);
  }
  std::vector<SiteChange> grown;
  for (auto& [key, site] : sites) {
    if (site.is_significant(rate)) grown.push_back(std::move(site));
  }
  std::ranges::stable_sort(grown, std::greater{}, &SiteChange::growth);
  return grown;
}

void report_growth(const RuleContext& context, const RawProfile& before, const RawProfile& after) {
  const Duration length = after.shape.time - before.shape.time;
  if (length < 100ms || after.misses_frees) return;
  const StackChanges changes = changes_between(before, after);
  const auto grown = grown_sites(context, changes, static_cast<double>(after.shape.period));
  if (grown.empty()) return;
  double net = 0;
  for (const auto& [key, change] : changes) net += change.growth();
  manifest::Finding& finding = add_finding(
      context.manifest, "heap_growth", Severity::kInfo,
      fmt::format("heap growing: {} gained {} in {}; the whole heap changed by {}", kFunction,
                  about_size(grown[0].growth), about_duration(length), value_text(net, "bytes")));
  set_function(finding, grown[0].name).set_pid(grown[0].pid);
  for (const SiteChange& site : std::span{grown}.first(std::min(grown.size(), kSitesShown))) {
    auto& evidence = add_evidence(
        finding,
        fmt::format("{} gained {} in pid {}; this stack went from {} to {}", kFunction,
                    about_size(site.growth), site.pid, about_size(site.most.live_before),
                    about_size(site.most.live_after)),
        site.lines);
    set_function(evidence, site.name);
  }
}

}  // namespace

void find_heap_growth(const RuleContext& context) {
  const RawProfile* heap = profile_named(context.outcomes, "heap");
  if (heap != nullptr && heap->baseline) report_growth(context, *heap->baseline, *heap);
}

}  // namespace profpack
