// Every way to set a signal's action. The one by number is in syscall_hooks.cc.
#include <sys/signalfd.h>

#include "borrowed_signal.h"
#include "cpu_timer.h"
#include "hook.h"

using namespace profpack::probe;
using profpack::region::kSignal;

namespace {

template <Symbol kName>
int change_probe_action(const Action* action, Action* previous) {
  const auto call = [=] {
    const int result = call_next<kName>(kSignal, action, previous);
    if (result == 0 && previous != nullptr) disguise(*previous);
    return result;
  };
  return action == nullptr ? call() : change_handler(action->sa_handler, call);
}

template <Symbol kName>
sighandler_t set_handler(int signal, sighandler_t handler) {
  const auto call = [=] { return call_next<kName, sighandler_t>(signal, handler); };
  return signal == kSignal ? disguised(change_handler(handler, call)) : call();
}

}  // namespace

PROFPACK_HOOK int sigaction(int signal, const Action* action, Action* previous) noexcept {
  if (signal == kSignal) return change_probe_action<"sigaction">(action, previous);
  return change_other_action(signal, action, previous);
}

// Libraries that hook sigaction reach libc by this name.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
PROFPACK_HOOK int __sigaction(int signal, const Action* action, Action* previous) noexcept {
  if (signal == kSignal) return change_probe_action<"__sigaction">(action, previous);
  return call_next<"__sigaction">(signal, action, previous);
}

PROFPACK_HOOK sighandler_t signal(int signal, sighandler_t handler) noexcept {
  return set_handler<"signal">(signal, handler);
}

PROFPACK_HOOK sighandler_t bsd_signal(int signal, sighandler_t handler) noexcept {
  return set_handler<"bsd_signal">(signal, handler);
}

PROFPACK_HOOK sighandler_t ssignal(int signal, sighandler_t handler) noexcept {
  return set_handler<"ssignal">(signal, handler);
}

// What `signal` means to a program compiled as strict ISO C.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
PROFPACK_HOOK sighandler_t __sysv_signal(int signal, sighandler_t handler) noexcept {
  return set_handler<"__sysv_signal">(signal, handler);
}

PROFPACK_HOOK sighandler_t sysv_signal(int signal, sighandler_t handler) noexcept {
  return set_handler<"sysv_signal">(signal, handler);
}

PROFPACK_HOOK sighandler_t sigset(int signal, sighandler_t handler) noexcept {
  return set_handler<"sigset">(signal, handler);
}

PROFPACK_HOOK int sigignore(int signal) noexcept {
  if (signal == kSignal) give_up_signal();
  return call_next<"sigignore">(signal);
}

PROFPACK_HOOK int signalfd(int fd, const sigset_t* signals, int flags) noexcept {
  if (includes_probe_signal(signals)) give_up_signal();
  return call_next<"signalfd">(fd, signals, flags);
}
