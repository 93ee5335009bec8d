// The probe borrows one signal. To the program it still looks unhandled, and if the program wants
// it, the program wins: the timers stop first, so it never receives one of the probe's.
#include "signal_hooks.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>

#include "cpu_timer.h"
#include "hook.h"

namespace profpack::probe {
namespace {

using Action = struct sigaction;

bool is_ours(sighandler_t handler) {
  return reinterpret_cast<void*>(handler) == reinterpret_cast<void*>(&on_probe_signal);
}

int install_ours(Action* previous) {
  Action action{};
  action.sa_sigaction = on_probe_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigfillset(&action.sa_mask);  // a handler that jumps away must not cut a visit short
  return call_next<"sigaction">(region::kSignal, &action, previous);
}

void give_up_signal() {
  const Visit visit;
  // A vfork child shares this memory, but has handlers of its own.
  if (!visit || (!load(sandboxed) && getpid() != visit.header().pid)) return;
  visit.set_flag(region::kSignalTaken);
  stop_all_timers(visit);
}

bool signal_is_borrowed() {
  const Visit visit;
  return visit && !visit.has_flag(region::kSignalTaken);
}

int change_probe_signal(const Action* action, Action* previous) {
  // Daemons reset every signal to its default, which for this one is what the probe imitates.
  const bool keeps_ours =
      action != nullptr && action->sa_handler == SIG_DFL && signal_is_borrowed();
  if (action != nullptr && !keeps_ours) give_up_signal();
  const int result = keeps_ours ? install_ours(previous)
                                : call_next<"sigaction">(region::kSignal, action, previous);
  if (result == 0 && previous != nullptr && is_ours(previous->sa_handler)) *previous = {};
  return result;
}

template <Symbol kName>
sighandler_t set_handler(int signal, sighandler_t handler) {
  if (signal != region::kSignal) return call_next<kName, sighandler_t>(signal, handler);
  if (handler == SIG_DFL && signal_is_borrowed()) return SIG_DFL;
  give_up_signal();
  const sighandler_t previous = call_next<kName, sighandler_t>(signal, handler);
  return is_ours(previous) ? SIG_DFL : previous;
}

// A thread that waits for the signal would take a timer's for a real one.
void before_waiting_for(const sigset_t* signals) {
  if (signals == nullptr || sigismember(signals, region::kSignal) != 1) return;
  if (const Visit visit; visit) stop_own_timer(visit);
}

}  // namespace

bool install_signal_handler() {
  Action inherited{};
  return call_next<"sigaction">(region::kSignal, nullptr, &inherited) == 0 &&
         inherited.sa_handler == SIG_DFL && install_ours(nullptr) == 0;
}

}  // namespace profpack::probe

using namespace profpack::probe;

PROFPACK_HOOK int sigaction(int signal, const Action* action, Action* previous) noexcept {
  if (signal == profpack::region::kSignal) return change_probe_signal(action, previous);
  return call_next<"sigaction">(signal, action, previous);
}

PROFPACK_HOOK sighandler_t signal(int signal, sighandler_t handler) noexcept {
  return set_handler<"signal">(signal, handler);
}

// What `signal` means to a program compiled as strict ISO C.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
PROFPACK_HOOK sighandler_t __sysv_signal(int signal, sighandler_t handler) noexcept {
  return set_handler<"__sysv_signal">(signal, handler);
}

PROFPACK_HOOK sighandler_t sysv_signal(int signal, sighandler_t handler) noexcept {
  return set_handler<"sysv_signal">(signal, handler);
}

PROFPACK_HOOK int signalfd(int fd, const sigset_t* signals, int flags) noexcept {
  if (sigismember(signals, profpack::region::kSignal) == 1) give_up_signal();
  return call_next<"signalfd">(fd, signals, flags);
}

PROFPACK_HOOK int sigwait(const sigset_t* signals, int* signal) {
  before_waiting_for(signals);
  return call_next<"sigwait">(signals, signal);
}

PROFPACK_HOOK int sigwaitinfo(const sigset_t* signals, siginfo_t* info) {
  before_waiting_for(signals);
  return call_next<"sigwaitinfo">(signals, info);
}

PROFPACK_HOOK int sigtimedwait(const sigset_t* signals, siginfo_t* info, const timespec* timeout) {
  before_waiting_for(signals);
  return call_next<"sigtimedwait">(signals, info, timeout);
}
