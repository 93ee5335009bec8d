#pragma once

#include <cstdint>
#include <optional>

#include "collectors/linux/process.h"

namespace profpack {

// A thread's state and count of sleeps, to tell later whether it has woken. Reading them takes no
// lock of the target's, so it works even where reading a stack would hang.
struct ThreadMark {
  static std::optional<ThreadMark> of(const Process& process, pid_t tid) {
    const auto stat = process.thread_stat(tid);
    const auto status = process.thread_status(tid);
    if (!stat || !status) return std::nullopt;
    return ThreadMark{Clock::now(), stat->name, stat->state, status->voluntary_switches};
  }

  Clock::time_point time;
  std::string name;
  char state = '?';
  std::uint64_t sleeps = 0;

  // A thread that woke and went back to sleep has a higher count.
  [[nodiscard]] bool is_same_sleep_as(const ThreadMark& earlier) const {
    return state != 'R' && state == earlier.state && sleeps == earlier.sleeps;
  }
};

}  // namespace profpack
