// The allocation sites that grew during the window, as far as the kernel's figures bear that out.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "agent/findings/live_findings.h"
#include "agent/findings/profile_sites.h"
#include "agent/report/stacks.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

constexpr std::size_t kSitesShown = 3;

// Growth, discounted by the share of its blocks that were freed again. A leak frees none.
double leaked(double growth, double allocated) {
  return growth > 0 ? growth * growth / std::max(allocated, growth) : 0;
}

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
  double allocated = 0;
  bool replaces_older_blocks = false;  // in part, so that `growth` is the kernel's figure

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
    const auto changed = changes.find({sample.pid(), sample.stack});
    if (changed == changes.end()) continue;
    StackChange& change = changed->second;
    change.live_after += static_cast<double>(sample.values[kLive]);
    change.allocated += static_cast<double>(sample.values[kAllocated]);
  }
  return changes;
}

struct ChangedStack {
  pid_t pid;
  const Stack* stack;
  StackChange change;
  ProfileSites::Site site;
};

// If a helper grows under many callers and none has half of that, then the helper leaks. Each
// caller's part would name the wrong function, or be too small to notice.
std::vector<ChangedStack> with_sites(const StackChanges& changes, const ProfileSites& finder) {
  struct Helper {
    std::map<std::string, double> callers;
    std::map<std::size_t, ProfileSites::Site> stacks;  // by their index in the result
  };
  std::map<std::pair<pid_t, std::string>, Helper> helpers;
  std::vector<ChangedStack> stacks;
  for (const auto& [key, change] : changes) {
    const auto& [pid, stack] = key;
    if (change.growth() == 0 || stack.frames.empty()) continue;
    stacks.push_back({pid, &stack, change, finder.site(stack)});
    auto site = finder.helper(stack);
    if (!site) continue;
    Helper& helper = helpers[{pid, site->name}];
    helper.callers[stacks.back().site.name] += leaked(change.growth(), change.allocated);
    helper.stacks[stacks.size() - 1] = std::move(*site);
  }
  for (auto& [key, helper] : helpers) {
    const auto parts = helper.callers | std::views::values;
    if (2 * std::ranges::max(parts) >= std::accumulate(parts.begin(), parts.end(), 0.0)) continue;
    for (auto& [index, site] : helper.stacks) stacks[index].site = std::move(site);
  }
  return stacks;
}

// The one that grew most comes first.
std::vector<SiteChange> grown_sites(const RuleContext& context, const StackChanges& changes,
                                    double rate) {
  constexpr std::size_t kLiveBytes = 3;
  if (changes.empty()) return {};
  const ProfileSites finder{*profile_named(context.outcomes, "heap"), kLiveBytes, Blame::kMemory,
                            context.symbolizer};
  std::map<std::pair<pid_t, std::string>, SiteChange> sites;
  for (const auto& [pid, stack, change, blamed] : with_sites(changes, finder)) {
    const std::string& name = blamed.name;
    SiteChange& site = sites.try_emplace({pid, name}, SiteChange{pid, name}).first->second;
    site.growth += change.growth();
    site.variance += change.variance(rate);
    site.allocated += change.allocated;
    if (change.growth() <= site.most.growth()) continue;
    site.most = change;
    site.lines = finder.lines(*stack, blamed);
  }
  std::vector<SiteChange> grown;
  for (auto& [key, site] : sites) {
    if (site.is_significant(rate)) grown.push_back(std::move(site));
  }
  std::ranges::stable_sort(grown, std::greater{}, &SiteChange::growth);
  return grown;
}

// What a process gained in the window, by the kernel's count.
struct KernelGrowth {
  double resident = 0;
  double mapped = 0;  // which includes blocks that are still untouched
};

// Nothing for a process that was born in the window, since it only starts up.
KernelGrowth kernel_growth(const RuleContext& context, const RawProfile& before,
                           const RawProfile& after, pid_t pid) {
  const auto change = [](std::uint64_t from, std::uint64_t to) {
    return static_cast<double>(to) - static_cast<double>(from);
  };
  const auto first = before.heap_checks.find(pid);
  if (first == before.heap_checks.end()) return {};
  const auto& was = first->second.footprint;
  const auto& is = after.heap_checks.at(pid).footprint;
  if (was && is) {
    // A new thread maps a stack.
    return {change(was->anonymous_bytes, is->anonymous_bytes),
            is->threads <= was->threads ? change(was->data_bytes, is->data_bytes) : 0};
  }
  // It has ended, perhaps of the leak.
  const auto trend = context.seen.window.trends.find(pid);
  if (trend == context.seen.window.trends.end()) return {};
  const auto& readings = trend->second.readings;
  return {change(readings.front().anonymous_bytes,
                 std::ranges::max(readings, {}, &Trend::Reading::anonymous_bytes).anonymous_bytes)};
}

// Keeps those of one process's sites, the largest first, that the kernel's figures have room for.
std::vector<SiteChange> confirmed(std::vector<SiteChange> sites, const HeapCheck& check,
                                  KernelGrowth kernel) {
  if (check.misses == HeapCheck::Misses::kFrees) return {};
  // In a new region, the probe's own tables grow too.
  const double of_probe = check.has_older_blocks ? 1 << 20 : 0;
  const double resident = kernel.resident - of_probe;
  const double room = std::max(kernel.resident, kernel.mapped) - of_probe;
  const SiteChange largest = sites.front();
  std::erase_if(sites, [&](const SiteChange& site) { return site.growth > 2 * room; });
  double explained = 0;
  for (const SiteChange& site : sites) explained += site.growth;
  const bool explains_most = explained >= resident / 2;
  if (check.misses != HeapCheck::Misses::kNothing && !explains_most) return {};
  if (!check.has_older_blocks) return sites;

  // A block that replaces an older one looks like growth, since the older one's free is not seen.
  // Its site soon frees its own blocks too, which a leak never does.
  std::ranges::stable_sort(sites, std::greater{}, [](const SiteChange& site) {
    return leaked(site.growth, site.allocated);
  });
  // One site may do both.
  if (!explains_most && largest.growth > 2 * room && largest.growth < 10 * resident) {
    sites.insert(sites.begin(), largest);
  }
  for (SiteChange& site : sites) {
    site.replaces_older_blocks = site.growth > 2 * room;
    site.growth = std::min(site.growth, std::max(kernel.resident, room));
  }
  return sites;
}

// The sites of the process whose first site grew most come first.
std::vector<SiteChange> confirmed_sites(const RuleContext& context, const RawProfile& before,
                                        const RawProfile& after, std::vector<SiteChange> grown) {
  std::map<pid_t, std::vector<SiteChange>> by_process;
  for (SiteChange& site : grown) by_process[site.pid].push_back(std::move(site));
  std::multimap<double, std::vector<SiteChange>, std::greater<>> ranked;
  for (auto& [pid, sites] : by_process) {
    sites = confirmed(std::move(sites), after.heap_checks.at(pid),
                      kernel_growth(context, before, after, pid));
    if (!sites.empty()) ranked.emplace(sites.front().growth, sites);
  }
  grown.clear();
  for (auto& [growth, sites] : ranked) std::ranges::move(sites, std::back_inserter(grown));
  return grown;
}

double net_growth(const StackChanges& changes, pid_t pid) {
  double net = 0;
  for (const auto& [key, change] : changes) net += key.first == pid ? change.growth() : 0;
  return net;
}

// Of the process that the finding is about.
std::string totals_text(const StackChanges& changes, pid_t pid, const HeapCheck& check,
                        KernelGrowth kernel) {
  const std::string resident = value_text(kernel.resident, "bytes");
  if (check.has_older_blocks) return "resident memory changed by " + resident;
  return fmt::format("the whole heap changed by {}, and resident memory by {}",
                     value_text(net_growth(changes, pid), "bytes"), resident);
}

void report_growth(const RuleContext& context, const RawProfile& before, const RawProfile& after) {
  const Duration length = after.shape.time - before.shape.time;
  if (length < 100ms) return;
  const StackChanges changes = changes_between(before, after);
  const auto grown =
      confirmed_sites(context, before, after,
                      grown_sites(context, changes, static_cast<double>(after.shape.period)));
  if (grown.empty()) return;
  const pid_t pid = grown[0].pid;
  manifest::Finding& finding =
      add_finding(context.manifest, "heap_growth", Severity::kInfo,
                  fmt::format("heap growing: {} gained {} in {}; {}", kFunction,
                              about_size(grown[0].growth), about_duration(length),
                              totals_text(changes, pid, after.heap_checks.at(pid),
                                          kernel_growth(context, before, after, pid))));
  set_function(finding, grown[0].name).set_pid(pid);
  for (const SiteChange& site : std::span{grown}.first(std::min(grown.size(), kSitesShown))) {
    auto& evidence = add_evidence(
        finding,
        fmt::format("{} gained {} in pid {}; this stack went from {} to {}{}", kFunction,
                    about_size(site.growth), site.pid, about_size(site.most.live_before),
                    about_size(site.most.live_after),
                    site.replaces_older_blocks ? ", mostly in place of older blocks" : ""),
        site.lines);
    set_function(evidence, site.name);
  }
}

}  // namespace

double heap_growth_per_second(const RawProfile& heap, pid_t pid) {
  const std::chrono::duration<double> length = heap.shape.time - heap.baseline->shape.time;
  return net_growth(changes_between(*heap.baseline, heap), pid) / length.count();
}

void find_heap_growth(const RuleContext& context) {
  const RawProfile* heap = profile_named(context.outcomes, "heap");
  if (heap != nullptr && heap->baseline) report_growth(context, *heap->baseline, *heap);
}

}  // namespace profpack
