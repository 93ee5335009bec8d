// What grew during the window: threads, descriptors, resident memory and allocation sites.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "live_findings.h"
#include "stacks.h"
#include "units.h"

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

// A pool that fills, or a burst of clients, is a step, and churn falls as well as rises.
// A pile rises in every part of the window. Returns the count at each part's ends.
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

void find_piles(const Inquiry& inquiry, const Trend& trend) {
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
    manifest::Finding& finding = inquiry.report(
        quantity.kind, quantity.severity, trend.label,
        fmt::format("{}: from {} to {} in {}", quantity.heading, counts.front(), counts.back(),
                    about_duration(trend.readings.back().time - trend.readings.front().time)));
    add_evidence(finding,
                 fmt::format("at each quarter of the window: {}", fmt::join(counts, " -> ")));
    if (quantity.count == &Trend::Reading::threads) show_threads(inquiry, trend.label, finding);
    if (quantity.count == &Trend::Reading::descriptors)
      show_descriptors(inquiry, trend.label, finding);
  }
}

struct SiteChange {
  double live_before = 0;
  double live_after = 0;
  double allocated = 0;  // in between

  [[nodiscard]] double growth() const { return live_after - live_before; }

  // A site that frees as much as it allocates still seems to move, by the luck of the sampling.
  // Only blocks that came or went add to that variance.
  [[nodiscard]] bool is_significant(double rate) const {
    const double freed = std::max(allocated - growth(), 0.0);
    const double deviation = std::sqrt(rate * std::min(2 * freed, live_before + live_after));
    return growth() >= std::max({256.0 * 1024, 2 * rate, 4 * deviation});
  }
};

void find_heap_growth(const Inquiry& inquiry, const RawProfile& before, const RawProfile& after) {
  constexpr std::size_t kAllocated = 1;
  constexpr std::size_t kLive = 3;
  const Duration length = after.shape.time - before.shape.time;
  if (length < 100ms) return;
  std::map<std::pair<std::string, Stack>, SiteChange> sites;
  for (const RawSample& sample : before.samples) {
    SiteChange& site = sites[{sample.pid(), sample.stack}];
    site.live_before += static_cast<double>(sample.values[kLive]);
    site.allocated -= static_cast<double>(sample.values[kAllocated]);
  }
  for (const RawSample& sample : after.samples) {
    SiteChange& site = sites[{sample.pid(), sample.stack}];
    site.live_after += static_cast<double>(sample.values[kLive]);
    site.allocated += static_cast<double>(sample.values[kAllocated]);
  }
  double net = 0;
  std::multimap<double, const decltype(sites)::value_type*, std::greater<>> grown;
  for (const auto& site : sites) {
    net += site.second.growth();
    if (!site.first.second.frames.empty() &&
        site.second.is_significant(static_cast<double>(after.shape.period))) {
      grown.emplace(site.second.growth(), &site);
    }
  }
  manifest::Finding* finding = nullptr;
  for (const auto& [growth, site] : grown) {
    const auto& [pid, stack] = site->first;
    const StackLines lines = inquiry.lines(stack);
    if (finding == nullptr) {
      finding =
          &add_finding(inquiry.manifest, "heap_growth", Severity::kInfo,
                       fmt::format("heap growing: {} gained {} in {}; the whole heap changed by {}",
                                   site_of(lines), about_size(growth), about_duration(length),
                                   value_text(net, "bytes")));
      finding->set_pid(parse_number<pid_t>(pid).value_or(0));
    }
    add_evidence(*finding,
                 fmt::format("from {} to {}, in pid {}", about_size(site->second.live_before),
                             about_size(site->second.live_after), pid),
                 lines);
    if (std::cmp_equal(finding->evidence_size(), kSitesShown)) break;
  }
}

}  // namespace

void find_growth(const Inquiry& inquiry) {
  for (const auto& [pid, trend] : inquiry.seen.window.trends) find_piles(inquiry, trend);
  const RawProfile* heap = inquiry.capture.profile("heap");
  if (const auto& before = inquiry.seen.heap_before; before && heap != nullptr) {
    find_heap_growth(inquiry, *before, *heap);
  }
}

}  // namespace profpack
