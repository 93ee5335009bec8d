// What people type: durations, sizes, counts, percentages and triggers.
#include "agent/schedule/trigger.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/units.h"
#include "fuzz_target.h"

namespace profpack::fuzz {
namespace {

constexpr Duration kLongest = 24h * 365;
constexpr std::uint64_t kLargest = std::uint64_t{1} << 50;

// Empty if it is refused, which must be with a message that names the option.
template <typename Parse>
auto accepted(Parse parse) -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const BadInput& refusal) {
    MUST_HOLD(std::string_view{refusal.what()}.starts_with("--when"));
    return std::nullopt;
  }
}

std::optional<Duration> duration_in(std::string_view text) {
  return accepted([&] { return parse_duration(text, "--when", kLongest); });
}

std::optional<std::uint64_t> size_in(std::string_view text) {
  return accepted([&] { return parse_size(text, "--when", kLargest); });
}

}  // namespace

FUZZ_TARGET(quantities, input) {
  const auto duration = duration_in(input);
  if (duration) {
    MUST_HOLD(*duration >= 0s && *duration <= kLongest);
    MUST_HOLD(duration_in(exact_duration(*duration)) == duration);
    MUST_HOLD(!about_duration(*duration).empty());
  }
  if (const auto as_go = parse_go_duration(input); as_go >= 0s && as_go <= kLongest) {
    MUST_HOLD(duration == as_go);
  }
  if (const auto size = size_in(input)) {
    MUST_HOLD(*size <= kLargest);
    MUST_HOLD(size_in(exact_size(*size)) == size);
  }
  const auto count = accepted([&] { return parse_count(input, "--when", 1, 1000); }).value_or(1);
  MUST_HOLD(count >= 1 && count <= 1000);
  const double percent = accepted([&] { return parse_percent(input, "--when", 100); }).value_or(0);
  MUST_HOLD(percent >= 0 && percent <= 100);

  // Whatever a trigger compares, it holds at one end of the scale, and only there.
  if (auto trigger = accepted([&] { return Trigger{input}; })) {
    const auto fires_at = [&](double value) {
      const Gauges gauges{value, value, value, value, value, value};
      trigger->check(gauges, Clock::time_point{});
      return trigger->check(gauges, Clock::time_point{kLongest}).has_value();
    };
    const bool fires_low = fires_at(-1);
    MUST_HOLD(fires_low != fires_at(1e30));
  }
}

}  // namespace profpack::fuzz
