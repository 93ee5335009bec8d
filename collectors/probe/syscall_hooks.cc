// System calls made by number: futex waits (C++20 atomics, futures, Rust's locks), the installing
// of a seccomp filter, and a change to the probe's signal.
#include <linux/futex.h>
#include <linux/prctl.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include "borrowed_signal.h"
#include "engine.h"
#include "hook.h"
#include "lifecycle.h"
#include "wait_sampler.h"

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
  before_sandbox(program);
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

[[gnu::noinline]] long wait_on_futex(long number, long a, long b, long c, long d, long e, long f) {
  return time_wait(
      profpack::region::WaitKind::kFutex,
      [=] { return call_next<"syscall", long>(number, a, b, c, d, e, f); },
      [](long result) { return result == 0 || errno == ETIMEDOUT || errno == EINTR; });
}

[[gnu::noinline]] long change_probe_action(long action, long previous, long mask_bytes) {
  const auto call = [=] {
    const long result = call_next<"syscall", long>(
        long{SYS_rt_sigaction}, long{profpack::region::kSignal}, action, previous, mask_bytes);
    if (result == 0 && previous != 0) disguise(*reinterpret_cast<KernelAction*>(previous));
    return result;
  };
  return action == 0 ? call()
                     : change_handler(reinterpret_cast<KernelAction*>(action)->handler, call);
}

}  // namespace

// Both are variadic in C, which on this ABI is the same as taking all possible arguments.
PROFPACK_HOOK long hook_syscall(long number, long a, long b, long c, long d, long e,
                                long f) asm("syscall");
PROFPACK_HOOK int hook_prctl(int option, long a, long b, long c, long d) asm("prctl");

long hook_syscall(long number, long a, long b, long c, long d, long e, long f) {
  if (number == SYS_futex && is_futex_wait(b)) return wait_on_futex(number, a, b, c, d, e, f);
  if (number == SYS_rt_sigaction && static_cast<int>(a) == profpack::region::kSignal) {
    return change_probe_action(b, c, d);
  }
  watch_for_seccomp(number, a, b, c);
  // A tail call, as it must be for a call that returns twice or on another stack.
  return call_next<"syscall", long>(number, a, b, c, d, e, f);
}

int hook_prctl(int option, long a, long b, long c, long d) {
  watch_for_seccomp(SYS_prctl, option, a, b);
  return call_next<"prctl">(option, a, b, c, d);
}
