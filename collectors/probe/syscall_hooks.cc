// System calls made by number: futex waits (C++20 atomics, futures, Rust's locks), and the
// installing of a seccomp filter.
#include <linux/futex.h>
#include <linux/prctl.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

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

// Libraries pass no filter to ask what the kernel supports.
bool adds_filter(long number, long a, long b, long c) {
  if (number == SYS_seccomp) {
    const auto operation = static_cast<unsigned>(a);
    return (operation == SECCOMP_SET_MODE_STRICT && static_cast<unsigned>(b) == 0) ||
           (operation == SECCOMP_SET_MODE_FILTER && c != 0);
  }
  return number == SYS_prctl && static_cast<int>(a) == PR_SET_SECCOMP &&
         (b == SECCOMP_MODE_STRICT || c != 0);
}

[[gnu::noinline]] long wait_on_futex(long number, long a, long b, long c, long d, long e, long f) {
  return time_wait(
      profpack::region::WaitKind::kFutex,
      [=] { return call_next<"syscall", long>(number, a, b, c, d, e, f); },
      [](long result) { return result == 0 || errno == ETIMEDOUT || errno == EINTR; });
}

}  // namespace

// Both are variadic in C, which on this ABI is the same as taking all possible arguments.
PROFPACK_HOOK long hook_syscall(long number, long a, long b, long c, long d, long e,
                                long f) asm("syscall");
PROFPACK_HOOK int hook_prctl(int option, long a, long b, long c, long d) asm("prctl");

long hook_syscall(long number, long a, long b, long c, long d, long e, long f) {
  if (number == SYS_futex && is_futex_wait(b)) return wait_on_futex(number, a, b, c, d, e, f);
  if (adds_filter(number, a, b, c)) enter_sandbox();
  // A tail call, as it must be for a call that returns twice or on another stack.
  return call_next<"syscall", long>(number, a, b, c, d, e, f);
}

int hook_prctl(int option, long a, long b, long c, long d) {
  if (adds_filter(SYS_prctl, option, a, b)) enter_sandbox();
  return call_next<"prctl">(option, a, b, c, d);
}
