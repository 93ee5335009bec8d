// System calls that must bypass libc: the probe would count the library's waits as the program's,
// and the keeper (see launch.h) has no thread-local storage for `errno`.
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <csignal>
#include <cstdint>
#include <ctime>

#include "collectors/region/direct_call.h"

namespace profpack::library {

inline constexpr std::int64_t kMillisecond = 1'000'000;
inline constexpr std::int64_t kSecond = 1000 * kMillisecond;
inline constexpr std::int64_t kNever = INT64_MAX;

inline std::int64_t monotonic_ns() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

inline std::int64_t saturated_sum(std::int64_t left, std::int64_t right) {
  return left > kNever - right ? kNever : left + right;
}

using Futex = std::atomic<std::uint32_t>;

// May return early.
inline void wait_while(const Futex& word, std::uint32_t value, std::int64_t deadline = kNever) {
  const std::int64_t left = deadline - monotonic_ns();
  const timespec timeout{left / kSecond, left % kSecond};
  if (left > 0) direct_call(SYS_futex, &word, FUTEX_WAIT, value, &timeout);
}

[[gnu::always_inline]] inline void wake_all(const Futex& word) {
  direct_call(SYS_futex, &word, FUTEX_WAKE, INT_MAX);
}

// A lock guard. The lock word is the holder's pid, so a lock that another thread held at a fork is
// free in the child, with no fork handler.
class Hold {
 public:
  explicit Hold(Futex& lock) : lock_(lock) {
    const auto self = static_cast<std::uint32_t>(getpid());
    while (lock_.exchange(self) == self) wait_while(lock_, self);
  }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold() {
    lock_ = 0;
    wake_all(lock_);
  }

 private:
  Futex& lock_;
};

// Also blocks glibc's own signals, as pthread_sigmask will not.
class AllSignalsBlocked {
 public:
  AllSignalsBlocked() {
    const std::uint64_t all = ~std::uint64_t{0};
    direct_call(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before_, sizeof all);
  }
  AllSignalsBlocked(const AllSignalsBlocked&) = delete;
  AllSignalsBlocked& operator=(const AllSignalsBlocked&) = delete;
  ~AllSignalsBlocked() {
    direct_call(SYS_rt_sigprocmask, SIG_SETMASK, &before_, 0, sizeof before_);
  }

 private:
  std::uint64_t before_ = 0;
};

// The library is built without exceptions, so pthread_cancel must wait until a call is over.
class Uncancelable {
 public:
  Uncancelable() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  Uncancelable(const Uncancelable&) = delete;
  Uncancelable& operator=(const Uncancelable&) = delete;
  ~Uncancelable() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace profpack::library
