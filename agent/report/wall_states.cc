#include "agent/report/wall_states.h"

#include <algorithm>

namespace profpack {

bool has_states(const Stacks& stacks) {
  return stacks.column_named(wall::kAllColumn) == 0 && stacks.column_named(wall::kBusyColumn) == 1;
}

Stacks only(const Stacks& stacks, std::string_view state) {
  Stacks some = stacks;
  some.default_column = 0;
  for (Stacks::Sample& sample : some.samples) {
    if (stacks.label(sample, "state") != state) std::ranges::fill(sample.values, 0);
  }
  return some;
}

double time_in(const Stacks& stacks, std::string_view state) {
  double time = 0;
  for (const Stacks::Sample& sample : stacks.samples) {
    if (stacks.label(sample, "state") == state) time += static_cast<double>(sample.values[0]);
  }
  return time;
}

double least_busy_time(const ShownProfile& profile) {
  return std::max(1.0, static_cast<double>(profile.duration_ns) / 50);
}

void open_on_busy_time(ShownProfile& profile) {
  Stacks& stacks = profile.stacks;
  if (has_states(stacks) && static_cast<double>(stacks.total(1)) >= least_busy_time(profile)) {
    stacks.default_column = 1;
  }
}

bool opens_on_busy_time(const Stacks& stacks) { return stacks.default_column == 1; }

std::string states_text(const Stacks& stacks) {
  if (!has_states(stacks)) return "";
  std::vector<std::string> parts;
  for (const std::string_view state : wall::kStates) {
    const double time = time_in(stacks, state);
    if (time > 0) parts.push_back(value_text(time, "nanoseconds").append(" ").append(state));
  }
  return parts.empty() ? "" : "; " + joined(parts);
}

}  // namespace profpack
