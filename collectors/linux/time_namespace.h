// CLOCK_MONOTONIC reads differently in each time namespace, as in a restored container.
#pragma once

#include <cstdint>

#include "collectors/base/clock.h"
#include "collectors/linux/process.h"

namespace profpack {

// Converts between the agent's Clock and another's, which is read in nanoseconds.
class ForeignClock {
 public:
  // The one of perf's records.
  static const ForeignClock& of_kernel();
  // The agent's own for a process that is gone.
  static ForeignClock of(const Process* process);

  [[nodiscard]] std::uint64_t reading_at(Clock::time_point time) const {
    return time.time_since_epoch().count() + ahead_ns_;
  }
  [[nodiscard]] Clock::time_point time_of(std::uint64_t reading) const {
    return Clock::time_point{Duration{(reading - ahead_ns_) & INT64_MAX}};
  }

 private:
  explicit ForeignClock(Duration ahead) : ahead_ns_(ahead.count()) {}

  std::uint64_t ahead_ns_;  // wraps around for a clock that is behind
};

}  // namespace profpack
