// The right to make a system call. It ends for good when the program adds a seccomp filter that
// might kill for one. Signal-safe.
#pragma once

#include <sys/resource.h>

#include <ctime>

#include "hook.h"
#include "probe_state.h"

#pragma GCC visibility push(hidden)
namespace profpack::probe {

// Held across the calls, so that a thread which changes what they may do can wait for their end.
// Never held across a call that sleeps.
class Permit {
 public:
  Permit() {
    ++this_thread.permits;
    std::atomic_ref{process.permits}.fetch_add(1);
    is_granted_ = !std::atomic_ref{sandboxed}.load();
  }
  ~Permit() {
    std::atomic_ref{process.permits}.fetch_sub(1);
    --this_thread.permits;
  }
  Permit(const Permit&) = delete;
  Permit& operator=(const Permit&) = delete;

  explicit operator bool() const { return is_granted_; }

 private:
  bool is_granted_;
};

// The probe never keeps the program waiting for longer than this does.
bool wait_briefly(auto holds) {
  constexpr std::uint64_t kPatienceNs = 2'000'000'000;
  constexpr timespec kPause{0, 50'000};
  if (holds()) return true;
  const Visit keeps_errno;
  for (const std::uint64_t start = monotonic_ns(); monotonic_ns(start) - start < kPatienceNs;) {
    system_call(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &kPause, nullptr);
    if (holds()) return true;
  }
  return false;
}

// Afterwards, every other thread acts on what this one has stored before.
inline void await_other_permits(const Permit& /*own*/) {
  wait_briefly([] { return std::atomic_ref{process.permits}.load() <= this_thread.permits; });
}

// It shares its parent's memory, but not its threads, timers, handlers or filters.
inline bool is_vfork_child(const Visit& visit) {
  return visit && system_call(SYS_getpid) != visit.header().pid;
}

inline std::uint64_t soft_limit(int resource) {
  rlimit limit{};
  return system_call(SYS_prlimit64, 0, resource, nullptr, &limit) == 0 ? limit.rlim_cur : 0;
}

inline pid_t own_tid(const Permit& /*permit*/) {
  return static_cast<pid_t>(system_call(SYS_gettid));
}

}  // namespace profpack::probe
#pragma GCC visibility pop
