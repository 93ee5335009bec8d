#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <ctime>
#include <mutex>
#include <stop_token>
#include <utility>

namespace profpack {

using Clock = std::chrono::steady_clock;  // CLOCK_MONOTONIC, as in perf records and the probe
using Duration = std::chrono::nanoseconds;
using namespace std::chrono_literals;

inline Duration duration_of(const timespec& time) { return time.tv_sec * 1s + time.tv_nsec * 1ns; }

inline Duration read_clock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return duration_of(now);
}

inline std::uint64_t unix_ns() { return read_clock(CLOCK_REALTIME).count(); }

// A cancelable sleep. False if it was cancelled.
inline bool sleep_for(const std::stop_token& stop, Duration duration) {
  std::mutex mutex;
  std::unique_lock lock{mutex};
  std::condition_variable_any{}.wait_for(lock, stop, duration, [] { return false; });
  return !stop.stop_requested();
}

// Limits repeated work to a share of a core: the rest after a round is a multiple of its CPU time.
class Pace {
 public:
  explicit Pace(int rest_per_work) : rest_per_work_(rest_per_work) {}

  // The first round fills caches, so its cost says nothing of the later ones and is ignored.
  void measure(const auto& work) {
    const Duration before = read_clock(CLOCK_THREAD_CPUTIME_ID);
    work();
    cost_ = std::exchange(is_first_, false) ? 0ns : read_clock(CLOCK_THREAD_CPUTIME_ID) - before;
  }

  [[nodiscard]] Duration rest() const { return cost_ * rest_per_work_; }
  [[nodiscard]] Duration cost() const { return cost_; }

 private:
  int rest_per_work_;
  bool is_first_ = true;
  Duration cost_{};
};

}  // namespace profpack
