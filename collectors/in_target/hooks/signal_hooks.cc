// libc's calls that set a signal's action or stack. syscall_hooks.cc has those made by number.
#include "collectors/in_target/hooks/signal_hooks.h"

#include <linux/ptrace.h>

#include <csetjmp>
#include <csignal>

#include "collectors/in_target/probe/cpu_timer.h"
#include "collectors/in_target/probe/crash_handler.h"
#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/signal_stack.h"

using namespace profpack::probe;

namespace {

using Action = struct sigaction;

HandlerAndMask parts_of(const Action& action) {
  return {reinterpret_cast<void*>(action.sa_handler), action.sa_mask.__val[0]};
}

void put_into(Action& action, HandlerAndMask parts) {
  action.sa_handler = reinterpret_cast<sighandler_t>(parts.handler);
  action.sa_mask.__val[0] = parts.mask;
}

void hide_crash_handler(int signal, Action& action) {
  const KernelAction* left = default_behind(signal, parts_of(action).handler);
  if (left == nullptr) return;
  put_into(action, {left->handler, left->mask});
  action.sa_flags = static_cast<int>(left->flags);
  action.sa_restorer = left->restorer;
}

template <Symbol kName>
int set_action(int signal, const Action* action, Action* previous) {
  const ActionChange change{signal};
  Action changed;
  if (action != nullptr) {
    changed = *action;
    put_into(changed, change.for_kernel(parts_of(changed), changed.sa_flags));
  }
  const int result = call_next<kName>(signal, action != nullptr ? &changed : nullptr, previous);
  if (result == 0 && previous != nullptr) {
    put_into(*previous, change.for_program(parts_of(*previous)));
    hide_crash_handler(signal, *previous);
  }
  if (action != nullptr) catch_if_default(signal);
  return result;
}

// For the `signal` family, none of which sets SA_ONSTACK.
template <Symbol kName, std::uint64_t kFlags = 0>
sighandler_t set_handler(int signal, sighandler_t handler) {
  const ActionChange change{signal};
  void* previous = call_next<kName, void*>(
      signal, change.for_kernel({reinterpret_cast<void*>(handler)}, kFlags).handler);
  catch_if_default(signal);
  if (default_behind(signal, previous) != nullptr) return SIG_DFL;
  return reinterpret_cast<sighandler_t>(change.for_program({previous}).handler);
}

}  // namespace

int profpack::probe::set_signal_stack(const stack_t* stack, stack_t* previous) {
  // A vfork child's change must not reach the thread state that it shares with its parent.
  const bool is_own = stack == nullptr || !is_vfork_child(RegionGuard{});
  if (const auto error = is_own ? imitate_sigaltstack(stack, previous) : std::nullopt) {
    if (*error != 0) errno = *error;
    return *error != 0 ? -1 : 0;
  }
  if (is_own) end_thread_timers();
  return call_next<"sigaltstack">(stack, previous);
}

PROFPACK_HOOK int sigaction(int signal, const Action* action, Action* previous) noexcept {
  return set_action<"sigaction">(signal, action, previous);
}

// Libraries that hook sigaction reach libc by this name.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
PROFPACK_HOOK int __sigaction(int signal, const Action* action, Action* previous) noexcept {
  return set_action<"__sigaction">(signal, action, previous);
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
  return set_handler < "__sysv_signal", SA_RESETHAND | SA_NODEFER > (signal, handler);
}

PROFPACK_HOOK sighandler_t sysv_signal(int signal, sighandler_t handler) noexcept {
  return set_handler < "sysv_signal", SA_RESETHAND | SA_NODEFER > (signal, handler);
}

PROFPACK_HOOK sighandler_t sigset(int signal, sighandler_t handler) noexcept {
  return set_handler<"sigset">(signal, handler);
}

PROFPACK_HOOK int sigaltstack(const stack_t* stack, stack_t* previous) noexcept {
  return set_signal_stack(stack, previous);
}

// A parent that traces its own child may count on seeing no signal but those that it expects.
PROFPACK_HOOK long hook_ptrace(int request, long a, long b, long c) asm("ptrace");
long hook_ptrace(int request, long a, long b, long c) {
  if (request == PTRACE_TRACEME && !is_vfork_child(RegionGuard{})) {
    end_thread_timers();
    stop_catching_crashes(Permit{});
  }
  return call_next<"ptrace", long>(request, a, b, c);
}

// What `longjmp` means under _FORTIFY_SOURCE. It aborts a jump to a lower address unless the kernel
// says that the thread is on its alternate stack.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
PROFPACK_HOOK void __longjmp_chk(sigjmp_buf place, int value) {
  if (is_on_program_signal_stack()) return call_next<"siglongjmp", void>(place, value);
  call_next<"__longjmp_chk", void>(place, value);
}
