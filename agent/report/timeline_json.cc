#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "agent/report/timeline.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

using Step = Timeline::Step;

// The page cannot draw more, and this is over two hours of seconds.
constexpr std::size_t kMostSteps = 8192;

struct Gauge {
  std::string_view name;
  std::string_view unit;
  double Step::* value;
  bool is_level;       // a reading at a step's end, and no average over it
  double least_peak;   // below these it tells nothing, and is left out
  double least_swing;  // between its lowest and its highest
};

constexpr std::array kGauges{
    Gauge{"CPU", "share", &Step::running, false, 0, 0},
    Gauge{"Memory", "bytes", &Step::resident_bytes, true, 0, 0},
    Gauge{"Blocked", "threads", &Step::blocked, false, 0.25, 0},
    Gauge{"Waiting for a CPU", "threads", &Step::runnable, false, 0.25, 0},
    Gauge{"Threads", "count", &Step::threads, true, 0, 1},
    Gauge{"Descriptors", "count", &Step::descriptors, true, 0, 3},
    Gauge{"Throttled", "share", &Step::throttled, false, 0.01, 0},
    Gauge{"CPU pressure", "share", &Step::cpu_pressure, false, 0.1, 0},
    Gauge{"Memory pressure", "share", &Step::memory_pressure, false, 0.05, 0},
    Gauge{"I/O pressure", "share", &Step::io_pressure, false, 0.1, 0}};

void absorb(Step& step, const Step& next) {
  for (const Gauge& gauge : kGauges) {
    double& value = step.*gauge.value;
    const double later = next.*gauge.value;
    if (std::isnan(later)) continue;
    value = gauge.is_level || std::isnan(value)
                ? later
                : (value * step.length + later * next.length) / (step.length + next.length);
  }
  step.seconds += next.seconds;
  step.length += next.length;
  step.samples.insert(step.samples.end(), next.samples.begin(), next.samples.end());
}

void join_steps(std::vector<Step>& steps, std::size_t factor) {
  std::vector<Step> joined;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    if (index % factor == 0) {
      joined.push_back(std::move(steps[index]));
    } else {
      absorb(joined.back(), steps[index]);
    }
  }
  steps = std::move(joined);
}

std::string gauges_json(std::span<const Step> steps) {
  std::vector<std::string> gauges;
  for (const Gauge& gauge : kGauges) {
    double low = Timeline::kUnknown;
    double high = Timeline::kUnknown;
    std::vector<std::string> values;
    for (const Step& step : steps) {
      const double value = step.*gauge.value;
      low = std::fmin(low, value);
      high = std::fmax(high, value);
      values.push_back(std::isnan(value) ? "null"
                                         : fmt::format("{}", std::round(1e4 * value) / 1e4));
    }
    if (std::isnan(high) || high < gauge.least_peak || high - low < gauge.least_swing) continue;
    gauges.push_back(fmt::format(R"({{"name":"{}","unit":"{}","isLevel":{},"values":[{}]}})",
                                 gauge.name, gauge.unit, gauge.is_level, join(values, ",")));
  }
  return join(gauges, ",");
}

std::string step_json(const Step& step, const Stacks& stacks,
                      std::span<const std::uint32_t> row_of_sample) {
  std::map<std::uint32_t, std::array<std::int64_t, 3>> rows;
  for (const std::uint32_t sample : step.samples) {
    auto& sums = rows[row_of_sample[sample]];
    std::ranges::transform(sums, stacks.samples[sample].values, sums.begin(), saturated_sum);
  }
  std::string cells;
  for (const auto& [row, sums] : rows) {
    cells.append(cells.empty() ? "" : ",").append(fmt::format_int{row}.c_str());
    for (const std::int64_t nanoseconds : sums) {
      cells.append(",").append(fmt::format_int{saturated_sum(nanoseconds, 500) / 1000}.c_str());
    }
  }
  return fmt::format(R"({{"ago":{},"seconds":{},"length":{:.3f},"cells":[{}]}})", step.ago,
                     step.seconds, step.length, cells);
}

}  // namespace

std::string timeline_json(Timeline timeline, const Stacks& stacks,
                          std::span<const std::uint32_t> row_of_sample, std::size_t most_bytes) {
  std::vector<Step>& steps = timeline.steps;
  const std::string end =
      timeline.end ? std::to_string(timeline.end->time_since_epoch().count()) : "null";
  for (std::size_t factor = (steps.size() + kMostSteps - 1) / kMostSteps;;) {
    join_steps(steps, factor);
    std::vector<std::string> parts;
    parts.reserve(steps.size());
    for (const Step& step : steps) parts.push_back(step_json(step, stacks, row_of_sample));
    std::string json = fmt::format(R"({{"end":{},"gauges":[{}],"steps":[{}]}})", end,
                                   gauges_json(steps), join(parts, ","));
    if (json.size() <= most_bytes || steps.size() == 1) return json;
    factor = json.size() / std::max<std::size_t>(most_bytes, 1) + 1;
  }
}

}  // namespace profpack
