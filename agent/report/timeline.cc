#include "agent/report/timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <stdexcept>
#include <utility>

#include "agent/formats/json.h"
#include "collectors/base/text.h"
#include "collectors/model/wall.h"
#include "proto/history.pb.h"

namespace profpack {
namespace {

using Step = Timeline::Step;

constexpr std::uint32_t kLongestSeconds = 366 * 24 * 3600;
constexpr std::size_t kMostSteps = 100'000;
constexpr std::size_t kMostJsonBytes = 32 << 20;
constexpr std::size_t kChartWidth = 40;

bool is_age(std::uint32_t ago) { return ago >= 1 && ago <= kLongestSeconds; }

// Empty if it is missing or damaged.
history::History gauges_in(const Contents& contents) {
  history::History gauges;
  const auto file = std::ranges::find(contents.files, wall::kHistoryPath, &ArchiveEntry::path);
  if (file == contents.files.end() || file->bytes.size() > kMostJsonBytes) return gauges;
  try {
    parse_json(file->bytes, gauges);
  } catch (const std::runtime_error&) {
    gauges.Clear();
  }
  return gauges;
}

double checked(double value, double most, bool is_given = true) {
  return is_given && value >= 0 && value <= most ? value : Timeline::kUnknown;
}

void add_gauges(Step& step, const history::Step& told) {
  constexpr double kMostBytes = 0x1p60;
  if (const double length = told.recorded_seconds(); length >= 0.001 && length < step.seconds + 2) {
    step.length = length;
  }
  // A process that has ended has neither.
  step.resident_bytes = checked(told.resident_bytes(), kMostBytes, told.resident_bytes() > 0);
  step.threads = checked(told.threads(), UINT32_MAX, told.threads() > 0);
  step.descriptors = checked(told.descriptors(), UINT32_MAX, told.has_descriptors());
  step.throttled = checked(told.throttled(), 1, told.has_throttled());
  step.cpu_pressure = checked(told.cpu_pressure(), 1, told.has_cpu_pressure());
  step.memory_pressure = checked(told.memory_pressure(), 1, told.has_memory_pressure());
  step.io_pressure = checked(told.io_pressure(), 1, told.has_io_pressure());
}

void add_states(Step& step, const Stacks& stacks) {
  for (const std::uint32_t index : step.samples) {
    const Stacks::Sample& sample = stacks.samples[index];
    const auto threads = [&](std::size_t column) {
      return static_cast<double>(sample.values[column]) / 1e9 / step.length;
    };
    step.running += threads(Timeline::kCpuColumn);
    if (stacks.label(sample, "state") == wall::kRunnable) {
      step.runnable += threads(Timeline::kWallColumn);
    } else if (is_blocked(stacks, sample)) {
      step.blocked += threads(Timeline::kWallColumn);
    }
  }
}

// A character for each stretch of time, as high as its highest step. `low` is the floor.
std::string plot(const Timeline& timeline, double Step::* gauge, double low, double high) {
  constexpr std::string_view kHeights = "_.:|";
  const std::size_t length = timeline.steps.front().ago;
  const std::size_t width = std::min(length, kChartWidth);
  std::vector<int> heights(width, -1);
  for (const Step& step : timeline.steps) {
    if (std::isnan(step.*gauge)) continue;
    const auto height = std::lround((kHeights.size() - 1) * (step.*gauge - low) / (high - low));
    const std::size_t first = (length - step.ago) * width / length;
    const std::size_t last = (length - step.ago + step.seconds - 1) * width / length;
    for (std::size_t at = first; at <= last; ++at) {
      heights[at] = std::max(heights[at], static_cast<int>(height));
    }
  }
  std::string line;
  for (const int height : heights) line += height < 0 ? ' ' : kHeights[height];
  return line;
}

}  // namespace

bool is_history(const Stacks& stacks) {
  return stacks.columns.size() == 3 &&
         stacks.column_named(wall::kAllColumn) == Timeline::kWallColumn &&
         stacks.column_named("cpu") == Timeline::kCpuColumn &&
         stacks.column_named(wall::kBusyColumn) == Timeline::kBusyColumn;
}

std::optional<Timeline> timeline_of(const Contents& contents, const Stacks& stacks) {
  if (!is_history(stacks) || !contents.manifest.sources().empty()) return std::nullopt;
  struct Sources {
    std::vector<std::uint32_t> samples;
    const history::Step* gauges = nullptr;
  };
  std::map<std::uint32_t, Sources> by_age;
  for (std::uint32_t index = 0; index < stacks.samples.size(); ++index) {
    const Stacks::Sample& sample = stacks.samples[index];
    const auto ago = parse_number<std::uint32_t>(stacks.label(sample, wall::kAgoLabel));
    if (!ago || !is_age(*ago) || std::ranges::min(sample.values) < 0) return std::nullopt;
    by_age[*ago].samples.push_back(index);
  }
  const history::History gauges = gauges_in(contents);
  for (const history::Step& told : gauges.steps()) {
    if (is_age(told.ago()) && told.seconds() > 0) by_age[told.ago()].gauges = &told;
  }
  if (by_age.empty() || by_age.size() > kMostSteps) return std::nullopt;

  Timeline timeline;
  if (gauges.end_unix_seconds() > 0)
    timeline.end = Moment{std::chrono::seconds{gauges.end_unix_seconds()}};
  std::uint32_t next_ago = 0;
  for (auto& [ago, sources] : by_age) {
    const std::uint32_t room = ago - std::exchange(next_ago, ago);
    const auto* told = sources.gauges;
    const std::uint32_t seconds = told != nullptr ? std::min(room, told->seconds()) : room;
    Step step{ago, seconds, static_cast<double>(seconds), std::move(sources.samples)};
    if (told != nullptr) add_gauges(step, *told);
    add_states(step, stacks);
    timeline.steps.push_back(std::move(step));
  }
  std::ranges::reverse(timeline.steps);
  return timeline;
}

bool is_blocked(const Stacks& stacks, const Stacks::Sample& sample) {
  const std::string_view state = stacks.label(sample, "state");
  return state == wall::kBlocked ||
         (state == wall::kSleeping && stacks.label(sample, "kind") == "lock");
}

std::string cores_text(double cores) {
  return fmt::format("{:.{}f}%", 100 * cores, cores > 0 && cores < 0.01 ? 1 : 0);
}

std::vector<Chart> charts_of(const Timeline& timeline) {
  constexpr double kLeastCores = 0.25;  // so that an idle process looks flat
  constexpr double kLeastGrowth = 1.05;
  const double peak = std::ranges::max_element(timeline.steps, {}, &Step::running)->running;
  std::vector<Chart> charts{
      {"CPU",
       fmt::format("{}  at most {}", plot(timeline, &Step::running, 0, std::max(peak, kLeastCores)),
                   cores_text(peak))}};
  std::vector<double> sizes;
  for (const Step& step : timeline.steps) {
    if (!std::isnan(step.resident_bytes)) sizes.push_back(step.resident_bytes);
  }
  if (sizes.empty()) return charts;
  const auto [low, high] = std::ranges::minmax(sizes);
  if (high <= kLeastGrowth * low) return charts;
  charts.push_back({"memory", fmt::format("{}  between {} and {}",
                                          plot(timeline, &Step::resident_bytes, low, high),
                                          value_text(low, "bytes"), value_text(high, "bytes"))});
  return charts;
}

}  // namespace profpack
