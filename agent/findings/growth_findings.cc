// What grew during the window: threads, descriptors and anonymous memory.
#include <fmt/format.h>

#include <algorithm>

#include "agent/findings/live_findings.h"
#include "agent/report/stacks.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

using Count = std::uint64_t Trend::Reading::*;

constexpr Duration kShortestTrend = 900ms;
constexpr int kParts = 4;
constexpr Duration kStartUp = 30s;
constexpr Duration kSoon = 5min;
// A shorter rise may be a burst of clients, so it is followed only for a few times its length.
constexpr Duration kBurst = 5s;
constexpr int kBurstsAhead = 5;

struct Rise {
  std::vector<std::uint64_t> counts;  // at the boundaries of the window's parts
  Duration length;

  [[nodiscard]] double growth_in(Duration time) const {
    return static_cast<double>(counts.back() - counts.front()) * (1.0 * time / length);
  }
  [[nodiscard]] bool explains(std::uint64_t growth, Duration time) const {
    const double ratio = static_cast<double>(growth) / growth_in(time);
    return ratio >= 0.5 && ratio <= 2;
  }
};

// A leak rises in every part of the window. A filled pool or a burst of clients is one step, and
// churn also falls.
std::optional<Rise> steady_rise(const Trend& trend, Count count, std::uint64_t least_growth) {
  const std::vector<Trend::Reading>& readings = trend.readings;
  const Duration length = readings.back().time - readings.front().time;
  const std::uint64_t first = readings.front().*count;
  const std::uint64_t last = readings.back().*count;
  if (length < kShortestTrend || last < first + least_growth) return std::nullopt;
  const std::uint64_t growth = last - first;
  std::uint64_t peak = first;
  for (const Trend::Reading& reading : readings) {
    peak = std::max(peak, reading.*count);
    if (peak - reading.*count > growth / 5) return std::nullopt;
  }
  Rise rise{{first}, length};
  for (int part = 1; part <= kParts; ++part) {
    const auto end = std::ranges::lower_bound(
        readings, readings.front().time + length * part / kParts, {}, &Trend::Reading::time);
    if ((*end).*count <= rise.counts.back() + growth / 25) return std::nullopt;
    rise.counts.push_back((*end).*count);
  }
  return rise;
}

struct Limit {
  std::string_view name;
  std::optional<Use> use;
};

// Why the rise is an alarm, if it soon ends at one of these limits.
std::string limit_ahead(const Rise& rise, std::initializer_list<Limit> limits) {
  const Duration horizon = rise.length < kBurst ? kBurstsAhead * rise.length : kSoon;
  for (const auto& [name, use] : limits) {
    if (!use) continue;
    const auto room = static_cast<double>(use->limit - std::min(use->used, use->limit));
    if (room > rise.growth_in(horizon)) continue;
    const auto left = std::chrono::duration_cast<Duration>(1s * (room / rise.growth_in(1s)));
    return fmt::format("the {} that {} allows would be reached in {}", use->limit, name,
                       about_duration(left));
  }
  return {};
}

// Why the rise is an alarm, if it has gone on for longer than a start-up takes. A window that is
// too short to see that may still have the pace of the process's whole life.
std::string long_past(const Rise& rise, const ProcessFacts& process) {
  if (std::chrono::round<std::chrono::seconds>(rise.length) >= kStartUp) {
    return "that is longer than a start-up";
  }
  const Duration age = std::chrono::system_clock::now() - process.started;
  if (age < kStartUp || !rise.explains(rise.counts.back(), age)) return {};
  return fmt::format("that is the pace of its whole life of {}", about_duration(age));
}

// Threads know their age, so each part of the time before the window can be checked.
std::string long_past_of_threads(const Rise& rise, const Trend& trend) {
  constexpr Duration kPart = kStartUp / kParts;
  for (int part = 0; part < kParts; ++part) {
    const auto born =
        std::ranges::count(trend.thread_ages, part, [&](Duration age) { return age / kPart; });
    if (!rise.explains(born, kPart)) return {};
  }
  return fmt::format("their ages show the same pace for the last {}", about_duration(kStartUp));
}

// It is an alarm if there is any reason for one.
manifest::Finding& report(const RuleContext& context, std::string_view kind, const Trend& trend,
                          std::string_view what, std::string_view unit, const Rise& rise,
                          std::initializer_list<std::string> reasons = {}) {
  std::vector<std::string> counts(rise.counts.size());
  std::ranges::transform(rise.counts, counts.begin(), [&](std::uint64_t count) {
    return value_text(static_cast<double>(count), unit);
  });
  const auto* reason = std::ranges::find_if_not(reasons, &std::string::empty);
  const bool is_alarm = reason != reasons.end();
  manifest::Finding& finding =
      context.report(kind, is_alarm ? Severity::kWarning : Severity::kInfo, trend.label,
                     fmt::format("{} {}: from {} to {} in {}{}", what,
                                 is_alarm ? "piling up" : "growing", counts.front(), counts.back(),
                                 about_duration(rise.length), is_alarm ? "; " + *reason : ""));
  add_evidence(finding, fmt::format("at each quarter of the window: {}", join(counts, " -> ")));
  return finding;
}

void check_threads(const RuleContext& context, const Trend& trend, const ProcessFacts& process) {
  const auto rise = steady_rise(trend, &Trend::Reading::threads, Trend::kLeastNewThreads);
  if (!rise) return;
  const std::string limit =
      limit_ahead(*rise, {{"the cgroup", context.seen.cgroup.tasks},
                          {"ulimit -u", process.thread_use(process.threads)}});
  show_threads(context, trend.label,
               report(context, "threads_growing", trend, "threads", "count", *rise,
                      {limit, long_past_of_threads(*rise, trend), long_past(*rise, process)}));
}

void check_descriptors(const RuleContext& context, const Trend& trend,
                       const ProcessFacts& process) {
  const auto rise = steady_rise(trend, &Trend::Reading::descriptors, 24);
  if (!rise) return;
  const std::string limit = limit_ahead(*rise, {{"ulimit -n", process.descriptor_use()}});
  show_descriptors(context, trend.label,
                   report(context, "descriptors_growing", trend, "descriptors", "count", *rise,
                          {limit, long_past(*rise, process)}));
}

// Caches fill for hours, so this one is never an alarm.
void check_memory(const RuleContext& context, const Trend& trend) {
  if (const auto rise = steady_rise(trend, &Trend::Reading::anonymous_bytes, 16 << 20)) {
    report(context, "memory_growth", trend, "anonymous memory", "bytes", *rise);
  }
}

}  // namespace

// What a process that has ended gathered is gone with it.
void find_growth(const RuleContext& context) {
  for (const ProcessFacts& process : context.seen.processes) {
    const auto trend = context.seen.window.trends.find(process.label.pid);
    if (trend == context.seen.window.trends.end()) continue;
    check_threads(context, trend->second, process);
    check_descriptors(context, trend->second, process);
    check_memory(context, trend->second);
  }
}

}  // namespace profpack
