// Waits that a timer's signal would end, had it become pending while the thread blocked it.
// The thread loses its timer instead, and its time shows as unsampled.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include "borrowed_signal.h"
#include "cpu_timer.h"
#include "hook.h"

using namespace profpack::probe;

namespace {

// Lets a pending signal reach the probe's handler now, and not during the wait.
[[gnu::noinline]] void clear_blocked_timer() {
  const Visit visit;
  const Permit permit;
  if (!permit || !signal_is_borrowed() || !blocks_probe_signal(permit)) return;
  stop_own_timer(visit, permit);
  for (const int how : {SIG_UNBLOCK, SIG_BLOCK}) {
    system_call(SYS_rt_sigprocmask, how, &kSignalBit, nullptr, sizeof kSignalBit);
  }
}

void before_masking_with(const sigset_t* mask) {
  if (timers_have_run() && !is_null(mask) && !includes_probe_signal(mask)) clear_blocked_timer();
}

bool may_take_probes_signal(const sigset_t* signals) {
  return includes_probe_signal(signals) && (timers_have_run() || signal_is_borrowed());
}

// Before Linux 6.13, a deleted timer's signal stays pending.
[[gnu::noinline]] int wait_past_probes_signals(const sigset_t* signals, siginfo_t* info,
                                               const timespec* timeout) {
  if (const Visit visit; visit) {
    if (const Permit permit; permit) stop_own_timer(visit, permit);
  }
  for (siginfo_t taken;;) {
    const int signal = call_next<"sigtimedwait">(signals, &taken, timeout);
    if (signal > 0 && is_meant_for_probe(taken)) continue;
    if (signal > 0 && info != nullptr) *info = taken;
    return signal;
  }
}

}  // namespace

PROFPACK_HOOK int sigtimedwait(const sigset_t* signals, siginfo_t* info, const timespec* timeout) {
  if (may_take_probes_signal(signals)) return wait_past_probes_signals(signals, info, timeout);
  return call_next<"sigtimedwait">(signals, info, timeout);
}

PROFPACK_HOOK int sigwaitinfo(const sigset_t* signals, siginfo_t* info) {
  if (may_take_probes_signal(signals)) return wait_past_probes_signals(signals, info, nullptr);
  return call_next<"sigwaitinfo">(signals, info);
}

PROFPACK_HOOK int sigwait(const sigset_t* signals, int* signal) {
  if (!may_take_probes_signal(signals)) return call_next<"sigwait">(signals, signal);
  int taken = 0;
  do {
    taken = wait_past_probes_signals(signals, nullptr, nullptr);
  } while (taken < 0 && errno == EINTR);
  if (taken < 0) return errno;
  *signal = taken;
  return 0;
}

PROFPACK_HOOK int sigsuspend(const sigset_t* mask) {
  before_masking_with(mask);
  return call_next<"sigsuspend">(mask);
}

PROFPACK_HOOK int ppoll(pollfd* fds, nfds_t count, const timespec* timeout, const sigset_t* mask) {
  before_masking_with(mask);
  return call_next<"ppoll">(fds, count, timeout, mask);
}

// What `ppoll` means under _FORTIFY_SOURCE.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
PROFPACK_HOOK int __ppoll_chk(pollfd* fds, nfds_t count, const timespec* timeout,
                              const sigset_t* mask, std::size_t bytes) {
  before_masking_with(mask);
  return call_next<"__ppoll_chk">(fds, count, timeout, mask, bytes);
}

PROFPACK_HOOK int pselect(int count, fd_set* readers, fd_set* writers, fd_set* others,
                          const timespec* timeout, const sigset_t* mask) {
  before_masking_with(mask);
  return call_next<"pselect">(count, readers, writers, others, timeout, mask);
}

PROFPACK_HOOK int epoll_pwait(int fd, epoll_event* events, int count, int timeout_ms,
                              const sigset_t* mask) {
  before_masking_with(mask);
  return call_next<"epoll_pwait">(fd, events, count, timeout_ms, mask);
}

PROFPACK_HOOK int epoll_pwait2(int fd, epoll_event* events, int count, const timespec* timeout,
                               const sigset_t* mask) {
  before_masking_with(mask);
  return call_next<"epoll_pwait2">(fd, events, count, timeout, mask);
}
