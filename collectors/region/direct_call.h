// System calls made without libc, for code that runs inside a target. libc's wrappers set `errno`,
// may be cancellation points, and may have been hooked.
#pragma once

#include <linux/audit.h>
#include <sys/syscall.h>

#include <cstdint>

namespace profpack {

#if defined(__x86_64__)

inline constexpr std::uint32_t kAuditArchitecture = AUDIT_ARCH_X86_64;

[[gnu::always_inline]] inline long enter_kernel(long number, long a = 0, long b = 0, long c = 0,
                                                long d = 0, long e = 0, long f = 0) {
  register long r10 asm("r10") = d;
  register long r8 asm("r8") = e;
  register long r9 asm("r9") = f;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "cc", "memory");
  return number;
}

#elif defined(__aarch64__)

inline constexpr std::uint32_t kAuditArchitecture = AUDIT_ARCH_AARCH64;

[[gnu::always_inline]] inline long enter_kernel(long number, long a = 0, long b = 0, long c = 0,
                                                long d = 0, long e = 0, long f = 0) {
  register long x8 asm("x8") = number;
  register long x0 asm("x0") = a;
  register long x1 asm("x1") = b;
  register long x2 asm("x2") = c;
  register long x3 asm("x3") = d;
  register long x4 asm("x4") = e;
  register long x5 asm("x5") = f;
  asm volatile("svc #0"
               : "+r"(x0)
               : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
               : "memory");
  return x0;
}

#endif

// Returns minus the error number on failure.
template <typename... Arguments>
[[gnu::always_inline]] inline long direct_call(long number, Arguments... arguments) {
  return enter_kernel(number, (long)arguments...);  // NOLINT(*-casting)
}

}  // namespace profpack
