// The probe's system calls, and which of them it may make. A seccomp filter may kill for a call, so
// the probe makes only those that it knows to be allowed; any other fails with EPERM without
// reaching the kernel. All of this is signal-safe.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <initializer_list>

#include "collectors/in_target/probe/probe_state.h"
#include "collectors/region/direct_call.h"

#pragma GCC visibility push(hidden)
namespace profpack::probe {

// A CallSet passes to descendants, whose probe may be newer, so add calls only at the end.
inline constexpr auto kCalls = std::to_array<long>({SYS_clock_gettime,
                                                    SYS_clock_nanosleep,
                                                    SYS_clone,
                                                    SYS_close,
                                                    SYS_connect,
                                                    SYS_fcntl,
                                                    SYS_fstat,
                                                    SYS_ftruncate,
                                                    SYS_getpid,
                                                    SYS_gettid,
                                                    SYS_madvise,
                                                    SYS_memfd_create,
                                                    SYS_mmap,
                                                    SYS_mprotect,
                                                    SYS_mremap,
                                                    SYS_munmap,
                                                    SYS_openat,
                                                    SYS_prctl,
                                                    SYS_prlimit64,
                                                    SYS_read,
                                                    SYS_readlinkat,
                                                    SYS_rt_sigaction,
                                                    SYS_rt_sigprocmask,
                                                    SYS_rt_sigreturn,
                                                    SYS_sendmsg,
                                                    SYS_sigaltstack,
                                                    SYS_socket,
                                                    SYS_tgkill,
                                                    SYS_timer_create,
                                                    SYS_timer_delete,
                                                    SYS_timer_settime,
                                                    SYS_wait4,
                                                    SYS_close_range,
                                                    SYS_geteuid,
                                                    SYS_getppid,
                                                    SYS_getsockopt,
                                                    SYS_ppoll,
                                                    SYS_rt_tgsigqueueinfo,
                                                    SYS_process_vm_readv});

inline constexpr long kCloseInOwnTable = 2;  // CLOSE_RANGE_UNSHARE

// Bit n stands for kCalls[n].
using CallSet = std::uint64_t;

// A number that is not among kCalls does not compile.
struct Call {
  consteval Call(long call_number) : number(call_number) {
    for (std::size_t index = 0; kCalls.at(index) != number; ++index) bit <<= 1;
  }
  long number;
  CallSet bit = 1;
};

constexpr CallSet set_of(std::initializer_list<Call> calls) {
  CallSet set = 0;
  for (const Call call : calls) set |= call.bit;
  return set;
}

inline constexpr CallSet kAllCalls = (CallSet{1} << kCalls.size()) - 1;

// The loader has made these just before the probe starts, so they are safe under any filter.
inline constexpr CallSet kLoaderCalls =
    set_of({SYS_close, SYS_mmap, SYS_mprotect, SYS_openat, SYS_prlimit64, SYS_read});

// Inherited by children, like the filters. Once the probe has started it only shrinks.
constinit inline CallSet allowed_calls = kLoaderCalls;

inline bool may_call(CallSet calls) { return (load(allowed_calls) & calls) == calls; }

// Keeps the allowed calls allowed while it is held: a thread that adds a filter waits for all
// permits. Calls that belong together share one. Never held for long.
class Permit {
 public:
  Permit() : allowed_(acquire()) {}
  ~Permit() { release(); }
  Permit(const Permit&) = delete;
  Permit& operator=(const Permit&) = delete;

  static CallSet acquire() {
    ++this_thread.permits;
    std::atomic_ref{process.permits}.fetch_add(1);
    return std::atomic_ref{allowed_calls}.load();
  }
  static void release() {
    std::atomic_ref{process.permits}.fetch_sub(1);
    --this_thread.permits;
  }

  [[nodiscard]] bool covers(CallSet calls) const { return (allowed_ & calls) == calls; }

  // Returns minus the error number on failure.
  template <typename... Arguments>
  [[gnu::always_inline]] long call(Call call, Arguments... arguments) const {
    return covers(call.bit) ? direct_call(call.number, arguments...) : -EPERM;
  }

 private:
  CallSet allowed_;
};

template <typename... Arguments>
[[gnu::always_inline]] inline long system_call(Call call, Arguments... arguments) {
  return Permit{}.call(call, arguments...);
}

// The probe never waits longer.
inline constexpr std::uint64_t kPatienceNs = 2'000'000'000;

// Polls until `holds()`, or returns false when its patience is at an end.
bool wait_briefly(auto holds, std::uint64_t patience_ns = kPatienceNs, long pause_ns = 50'000) {
  const timespec pause{0, pause_ns};
  if (holds()) return true;
  for (const std::uint64_t start = monotonic_ns(); monotonic_ns(start) - start < patience_ns;) {
    system_call(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &pause, nullptr);
    if (holds()) return true;
  }
  return false;
}

// Afterwards, no other thread acts on an older value of `allowed_calls`.
inline void await_other_permits() {
  wait_briefly([] { return std::atomic_ref{process.permits}.load() <= this_thread.permits; });
}

// A vfork child shares its parent's memory, but not its threads, timers, handlers or filters.
inline bool is_vfork_child(const RegionGuard& guard) {
  const long pid = guard ? system_call(SYS_getpid) : 0;
  return pid > 0 && pid != guard.header().pid;
}

// 0 if it cannot be told.
inline std::uint64_t soft_limit(int resource) {
  rlimit limit{};
  return system_call(SYS_prlimit64, 0, resource, nullptr, &limit) == 0 ? limit.rlim_cur : 0;
}

// Under a limit on address space, what the probe maps is lost to the program.
inline std::uint64_t affordable_bytes() { return soft_limit(RLIMIT_AS) / 32; }

// 0 if it cannot be told.
inline pid_t own_tid() { return static_cast<pid_t>(std::max(system_call(SYS_gettid), 0L)); }

}  // namespace profpack::probe
#pragma GCC visibility pop
