// What grew during the window: threads, descriptors, resident memory and allocation sites.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "agent/findings/live_findings.h"
#include "agent/report/stacks.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

using Count = std::uint64_t Trend::Reading::*;

constexpr Duration kShortestTrend = 900ms;
constexpr int kParts = 4;
constexpr std::size_t kSitesShown = 3;

struct Quantity {
  std::string_view kind;
  std::string_view heading;
  Count count;
  std::string_view unit;
  std::uint64_t least_growth;
  Severity severity;
};

// A leak rises in every part of the window. A filling pool or a burst of clients is one step, and
// churn also falls. Returns the counts at the parts' boundaries; empty if the rise is not steady.
std::vector<std::uint64_t> steady_rise(const Trend& trend, const Quantity& quantity) {
  const std::vector<Trend::Reading>& readings = trend.readings;
  const Duration length = readings.back().time - readings.front().time;
  const std::uint64_t first = readings.front().*quantity.count;
  const std::uint64_t last = readings.back().*quantity.count;
  if (length < kShortestTrend || last < first + quantity.least_growth) return {};
  const std::uint64_t growth = last - first;
  std::uint64_t peak = first;
  for (const Trend::Reading& reading : readings) {
    peak = std::max(peak, reading.*quantity.count);
    if (peak - reading.*quantity.count > growth / 5) return {};
  }
  std::vector<std::uint64_t> counts{first};
  for (int part = 1; part <= kParts; ++part) {
    const auto end = std::ranges::lower_bound(
        readings, readings.front().time + length * part / kParts, {}, &Trend::Reading::time);
    if ((*end).*quantity.count <= counts.back() + growth / 25) return {};
    counts.push_back((*end).*quantity.count);
  }
  return counts;
}

void find_piles(const RuleContext& context, const Trend& trend) {
  static constexpr std::array kQuantities{
      Quantity{"threads_growing", "threads piling up", &Trend::Reading::threads, "count", 16,
               Severity::kWarning},
      Quantity{"descriptors_growing", "descriptors piling up", &Trend::Reading::descriptors,
               "count", 24, Severity::kWarning},
      // Caches fill, so this one is no alarm.
      Quantity{"memory_growth", "resident memory growing", &Trend::Reading::resident_bytes, "bytes",
               16 << 20, Severity::kInfo}};
  for (const Quantity& quantity : kQuantities) {
    std::vector<std::string> counts;
    for (const std::uint64_t count : steady_rise(trend, quantity)) {
      counts.push_back(value_text(static_cast<double>(count), quantity.unit));
    }
    if (counts.empty()) continue;
    manifest::Finding& finding = context.report(
        quantity.kind, quantity.severity, trend.label,
        fmt::format("{}: from {} to {} in {}", quantity.heading, counts.front(), counts.back(),
                    about_duration(trend.readings.back().time - trend.readings.front().time)));
    add_evidence(finding, fmt::format("at each quarter of the window: {}", join(counts, " -> ")));
    if (quantity.count == &Trend::Reading::threads) show_threads(context, trend.label, finding);
    if (quantity.count == &Trend::Reading::descriptors)
      show_descriptors(context, trend.label, finding);
  }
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
  std::map<std::pair<pid_t, std::string>, SiteChange> sites;
  for (const auto& [key, change] : changes) {
    const auto& [pid, stack] = key;
    if (change.growth() == 0 || stack.frames.empty()) continue;
    StackLines lines = context.lines(stack);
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

void find_heap_growth(const RuleContext& context, const RawProfile& before,
                      const RawProfile& after) {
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

void find_growth(const RuleContext& context) {
  for (const auto& [pid, trend] : context.seen.window.trends) find_piles(context, trend);
  const RawProfile* heap = profile_named(context.outcomes, "heap");
  if (heap != nullptr && heap->baseline) find_heap_growth(context, *heap->baseline, *heap);
}

}  // namespace profpack
