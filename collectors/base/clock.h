#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <stop_token>

namespace profpack {

using Clock = std::chrono::steady_clock;  // CLOCK_MONOTONIC, as in perf records and the probe
using Duration = std::chrono::nanoseconds;
using namespace std::chrono_literals;

inline std::uint64_t unix_ns() {
  return Duration{std::chrono::system_clock::now().time_since_epoch()}.count();
}

// A cancelable sleep. False if it was cancelled.
inline bool sleep_for(const std::stop_token& stop, Duration duration) {
  std::mutex mutex;
  std::unique_lock lock{mutex};
  std::condition_variable_any{}.wait_for(lock, stop, duration, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace profpack
