// System calls made by number: futex waits (C++20 atomics, futures, Rust's locks), the installing
// of a seccomp filter, and changes to signals' actions and stacks.
#include <linux/futex.h>
#include <linux/prctl.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include "collectors/in_target/gperftools/engine.h"
#include "collectors/in_target/hooks/signal_hooks.h"
#include "collectors/in_target/probe/crash_handler.h"
#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/sandbox.h"
#include "collectors/in_target/probe/signal_stack.h"
#include "collectors/in_target/probe/system_calls.h"
#include "collectors/in_target/probe/timer_signal.h"
#include "collectors/in_target/probe/wait_sampler.h"

using namespace profpack::probe;

namespace {

bool is_futex_wait(long operation) {
  const int command = static_cast<int>(operation) & FUTEX_CMD_MASK;
  return command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET || command == FUTEX_LOCK_PI ||
         command == FUTEX_WAIT_REQUEUE_PI;
}

// Libraries pass no filter, or impossible flags, to ask what the kernel supports.
[[gnu::noinline]] void before_seccomp(bool is_strict, long filter) {
  const auto* program = reinterpret_cast<const sock_fprog*>(filter);
  if (!is_strict && program == nullptr) return;
  engine::leave_sandbox();
  on_side_stack([=] { before_sandbox(program); });
}

void watch_for_seccomp(long number, long a, long b, long c) {
  const auto operation = static_cast<unsigned>(a);
  if (number == SYS_seccomp && operation == SECCOMP_SET_MODE_FILTER) before_seccomp(false, c);
  if (number == SYS_seccomp && operation == SECCOMP_SET_MODE_STRICT) {
    before_seccomp(static_cast<unsigned>(b) == 0, 0);
  }
  if (number == SYS_prctl && operation == PR_SET_SECCOMP) {
    before_seccomp(b == SECCOMP_MODE_STRICT, b == SECCOMP_MODE_FILTER ? c : 0);
  }
  if (number == SYS_prctl && operation == PR_SET_TSC && b == PR_TSC_SIGSEGV) use_coarse_clock();
}

[[gnu::noinline]] long wait_on_futex(long a, long b, long c, long d, long e, long f) {
  // Looked up here: call_next's first call, with so many arguments, would take too much stack.
  const auto next = reinterpret_cast<long (*)(long, ...)>(next_definition<"syscall">());
  return time_wait(
      profpack::region::WaitKind::kFutex, [=] { return next(SYS_futex, a, b, c, d, e, f); },
      [](long result) { return result == 0 || errno == ETIMEDOUT || errno == EINTR; });
}

[[gnu::noinline]] long change_action(int signal, const KernelAction* action,
                                     KernelAction* previous) {
  // The kernel reads the action before it refuses signal 0, so this only tests the pointer.
  if (action != nullptr &&
      system_call(SYS_rt_sigaction, 0, action, nullptr, sizeof action->mask) == -EFAULT) {
    errno = EFAULT;
    return -1;
  }
  if (signal == profpack::region::kSignal) {
    long result = 0;
    on_side_stack([&] { result = change_timer_signal(action, previous); });
    if (result < 0) errno = static_cast<int>(-result);
    return result < 0 ? -1 : 0;
  }
  const ActionChange change{signal};
  KernelAction changed = action != nullptr ? *action : KernelAction{};
  const HandlerAndMask wanted = change.for_kernel({changed.handler, changed.mask}, changed.flags);
  changed.handler = wanted.handler;
  changed.mask = wanted.mask;
  const long result = call_next<"syscall", long>(long{SYS_rt_sigaction}, long{signal},
                                                 action != nullptr ? &changed : nullptr, previous,
                                                 sizeof changed.mask);
  if (result == 0 && previous != nullptr) {
    const HandlerAndMask before = change.for_program({previous->handler, previous->mask});
    previous->handler = before.handler;
    previous->mask = before.mask;
    if (const KernelAction* left = default_behind(signal, previous->handler)) *previous = *left;
  }
  if (action != nullptr) catch_if_default(signal);
  return result;
}

}  // namespace

// Both are variadic in C, which on this ABI is the same as taking all possible arguments.
PROFPACK_HOOK long hook_syscall(long number, long a, long b, long c, long d, long e,
                                long f) asm("syscall");
PROFPACK_HOOK int hook_prctl(int option, long a, long b, long c, long d) asm("prctl");

long hook_syscall(long number, long a, long b, long c, long d, long e, long f) {
  if (number == SYS_futex && is_futex_wait(b)) return wait_on_futex(a, b, c, d, e, f);
  if (number == SYS_rt_sigaction && d == sizeof(KernelAction::mask)) {
    return change_action(static_cast<int>(a), reinterpret_cast<const KernelAction*>(b),
                         reinterpret_cast<KernelAction*>(c));
  }
  if (number == SYS_sigaltstack && this_thread.side_stack != 0) {
    return set_signal_stack(reinterpret_cast<const stack_t*>(a), reinterpret_cast<stack_t*>(b));
  }
  watch_for_seccomp(number, a, b, c);
  // A tail call, as it must be for a call that returns twice or on another stack.
  return call_next<"syscall", long>(number, a, b, c, d, e, f);
}

int hook_prctl(int option, long a, long b, long c, long d) {
  watch_for_seccomp(SYS_prctl, option, a, b);
  return call_next<"prctl">(option, a, b, c, d);
}
