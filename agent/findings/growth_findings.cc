// What grew during the window: threads, descriptors and resident memory.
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

}  // namespace

void find_growth(const RuleContext& context) {
  for (const auto& [pid, trend] : context.seen.window.trends) find_piles(context, trend);
}

}  // namespace profpack
