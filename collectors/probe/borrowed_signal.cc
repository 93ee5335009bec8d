#include "borrowed_signal.h"

#include "cpu_timer.h"

namespace profpack::probe {
namespace {

using region::kSignal;

// A child inherits these, as it does the actions.
constinit KernelAction replaced{};
constinit std::array<bool, NSIG> is_shielded{};

bool is_ours(sighandler_t handler) {
  return reinterpret_cast<void*>(handler) == reinterpret_cast<void*>(&on_probe_signal);
}

// libc's sigaction would add flags of its own to what it writes.
bool exchange_action(int signal, const KernelAction* action, KernelAction* previous) {
  return system_call(SYS_rt_sigaction, signal, action, previous, sizeof action->mask) == 0;
}

// One with SA_NODEFER expects to be nested, and may be left by a longjmp that restores no mask.
bool runs_alone_on_alternate_stack(sighandler_t handler, std::uint64_t flags) {
  return (flags & (SA_ONSTACK | SA_NODEFER)) == SA_ONSTACK && handler != SIG_DFL &&
         handler != SIG_IGN;
}

void remove_shields() {
  for (int signal = 1; signal < NSIG; ++signal) {
    KernelAction action{};
    if (!load(is_shielded[signal]) || !exchange_action(signal, nullptr, &action)) continue;
    if (runs_alone_on_alternate_stack(action.handler, action.flags)) {
      action.mask &= ~kSignalBit;
      exchange_action(signal, &action, nullptr);
    }
    store(is_shielded[signal], false);
  }
}

}  // namespace

bool borrow_signal(const Permit& /*permit*/) {
  KernelAction current{};
  if (!exchange_action(kSignal, nullptr, &current) || current.handler != SIG_DFL) return false;
  replaced = current;
  Action action{};
  action.sa_sigaction = on_probe_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigfillset(&action.sa_mask);  // a handler that jumps away must not cut a visit short
  return call_libc<"sigaction">(kSignal, &action, nullptr) == 0;
}

bool signal_is_borrowed() {
  const Visit visit;
  return visit && !visit.has_flag(region::kSignalTaken) && !load(sandboxed);
}

void give_up_signal() {
  const Visit visit;
  const Permit permit;
  if (!visit || !permit || is_vfork_child(visit) || !visit.set_flag(region::kSignalTaken)) return;
  await_other_permits(permit);  // one of them may be starting a timer
  stop_all_timers(visit, permit);
  remove_shields();
}

void remove_handler(const Permit& /*permit*/) {
  KernelAction current{};
  if (exchange_action(kSignal, nullptr, &current) && is_ours(current.handler)) {
    exchange_action(kSignal, &replaced, nullptr);
  }
}

void disguise(KernelAction& action) {
  if (is_ours(action.handler)) action = replaced;
}

void disguise(Action& action) {
  if (!is_ours(action.sa_handler)) return;
  action = {};
  action.sa_flags = static_cast<int>(replaced.flags);
  action.sa_restorer = replaced.restorer;
  action.sa_mask.__val[0] = replaced.mask;
}

sighandler_t disguised(sighandler_t handler) { return is_ours(handler) ? SIG_DFL : handler; }

int change_other_action(int signal, const Action* action, Action* previous) {
  if (signal <= 0 || signal >= NSIG) return call_next<"sigaction">(signal, action, previous);
  const bool was_shielded = load(is_shielded[signal]);
  // Other actions leave the record alone: a vfork child that resets its handlers shares it.
  const bool is_at_risk =
      action != nullptr && runs_alone_on_alternate_stack(action->sa_handler, action->sa_flags);
  const bool shields =
      is_at_risk && !includes_probe_signal(&action->sa_mask) && signal_is_borrowed();
  Action shielded;
  if (shields) {
    shielded = *action;
    shielded.sa_mask.__val[0] |= kSignalBit;
  }
  const int result = call_next<"sigaction">(signal, shields ? &shielded : action, previous);
  if (result != 0) return result;
  if (is_at_risk) store(is_shielded[signal], shields);
  if (was_shielded && previous != nullptr &&
      runs_alone_on_alternate_stack(previous->sa_handler, previous->sa_flags)) {
    previous->sa_mask.__val[0] &= ~kSignalBit;
  }
  return 0;
}

}  // namespace profpack::probe
