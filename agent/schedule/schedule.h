// agent/schedule: bundles taken unattended: when they are due, and how they are kept and uploaded.
#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "agent/schedule/trigger.h"
#include "collectors/base/clock.h"

namespace profpack {

// As they were typed.
struct ScheduleOptions {
  std::optional<std::string> every;
  std::optional<std::string> jitter;
  std::vector<std::string> when;
  std::optional<std::string> cooldown;
  std::optional<std::string> on_signal;
};

// When bundles are taken without anyone asking.
struct Schedule {
  // Throws BadInput.
  explicit Schedule(const ScheduleOptions& options);

  [[nodiscard]] bool is_empty() const { return every == 0ns && triggers.empty() && signal == 0; }

  // Shorter than the usual one where a timer leaves no room for that.
  [[nodiscard]] Duration default_cpu_window() const;

  // Such as "every 15m, when rss>2GiB, on SIGUSR2".
  [[nodiscard]] std::string describe() const;

  Duration every{};  // 0 for no timer
  Duration jitter{};
  std::vector<Trigger> triggers;
  Duration cooldown = 5min;
  int signal = 0;
};

// Ticks on a fixed grid, so that neither jitter nor the time that a capture takes adds up.
class Timer {
 public:
  Timer(Duration period, Duration jitter) : period_(period), jitter_(jitter) {}

  // Waits for the first tick that is still ahead, and says how many went by. Empty if stopped.
  std::optional<std::int64_t> await_tick(const std::stop_token& stop);

 private:
  Duration period_;
  Duration jitter_;
  Clock::time_point tick_ = Clock::now();
};

// Such as "SIGUSR2".
std::string signal_name(int signal);

}  // namespace profpack
