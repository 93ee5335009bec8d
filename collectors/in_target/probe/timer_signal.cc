#include "collectors/in_target/probe/timer_signal.h"

#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/cpu_timer.h"
#include "collectors/in_target/probe/system_calls.h"
#include "collectors/region/clock_marks.h"

namespace profpack::probe {
namespace {

using region::kSignal;

// A child inherits these, as it does the action.
constinit KernelAction replaced{};
constinit bool is_borrowed = false;

long exchange_action(const KernelAction* action, KernelAction* previous) {
  return system_call(SYS_rt_sigaction, kSignal, action, previous, sizeof action->mask);
}

void on_signal(int signal, siginfo_t* info, void* context) {
  if (region::is_for_probe(*info)) {
    on_timer_signal(*info, context);
    if (may_call(set_of({SYS_rt_sigprocmask})))
      resume_if_restarting(*static_cast<ucontext_t*>(context));
    return;
  }
  void* handler = load(replaced.handler);
  if (handler == reinterpret_cast<void*>(SIG_DFL)) {
    // That ends the process, once this handler has returned.
    exchange_action(&replaced, nullptr);
    system_call(SYS_tgkill, system_call(SYS_getpid), own_tid(), kSignal);
  } else if (handler != reinterpret_cast<void*>(SIG_IGN)) {
    reinterpret_cast<SignalHandler>(handler)(signal, info, context);
  }
}

}  // namespace

bool borrow_timer_signal() {
  const KernelAction own = own_action(on_signal);
  KernelAction current{};
  if (exchange_action(nullptr, &current) != 0) return false;
  if (current.handler != own.handler) {
    replaced = current;
    if (exchange_action(&own, nullptr) != 0) return false;
  }
  store(is_borrowed, true);
  return true;
}

void keep_timer_signal() {
  if (load(is_borrowed) && !libc::is_single_threaded() && claim(process.has_checked_signal, true)) {
    borrow_timer_signal();
  }
}

void keep_timer_signal_after_cancel() {
  if (load(is_borrowed) && libc::is_musl()) borrow_timer_signal();
}

long change_timer_signal(const KernelAction* action, KernelAction* previous) {
  const RegionGuard guard;
  const KernelAction before = replaced;
  const bool is_here = load(is_borrowed) && !is_vfork_child(guard);
  // Daemons reset every signal to its default, which the probe's handler then imitates.
  const bool resets = is_here && action != nullptr && action->handler == nullptr;
  if (resets) {
    replaced = *action;
  } else if (is_here && action != nullptr) {
    store(is_borrowed, false);
    turn_timers_off(Permit{});
    if (guard) guard.set_flag(region::kSignalTaken);
  }
  const long result = direct_call(SYS_rt_sigaction, kSignal, resets ? nullptr : action, previous,
                                  sizeof action->mask);
  if (result == 0 && previous != nullptr && previous->handler == own_action(on_signal).handler) {
    *previous = before;
  }
  return result;
}

}  // namespace profpack::probe
