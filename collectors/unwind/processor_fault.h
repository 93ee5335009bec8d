// The fault that a signal's context shows, where no siginfo tells of it. Signal-safe.
#pragma once

#include <ucontext.h>

#include <csignal>
#include <cstdint>
#include <optional>

namespace profpack::unwind {

struct ProcessorFault {
  int signal = 0;
  int code = 0;
  std::uint64_t address = 0;
};

#if defined(__x86_64__)

// The trap number and address stay from the thread's last fault, however long ago. But only a fault
// just now sets the resume flag. `last_signal` is the one that ends the process.
inline std::optional<ProcessorFault> fresh_fault(const mcontext_t& context, int last_signal) {
  constexpr std::uint64_t kResumeFlag = 1 << 16;
  enum Trap : std::uint8_t { kDivide = 0, kOpcode = 6, kProtection = 13, kPage = 14 };
  const auto saved = [&](int index) -> std::uint64_t { return context.gregs[index]; };
  if ((saved(REG_EFL) & kResumeFlag) == 0) return std::nullopt;
  switch (saved(REG_TRAPNO)) {
    case kPage:
      return last_signal == SIGBUS ? ProcessorFault{SIGBUS, BUS_ADRERR, saved(REG_CR2)}
                                   : ProcessorFault{SIGSEGV, SEGV_MAPERR, saved(REG_CR2)};
    case kProtection: return ProcessorFault{SIGSEGV, SI_KERNEL};
    case kOpcode: return ProcessorFault{SIGILL, ILL_ILLOPN, saved(REG_RIP)};
    case kDivide:  // also the value in a thread that never had a fault
      if (last_signal == SIGFPE) return ProcessorFault{SIGFPE, FPE_INTDIV, saved(REG_RIP)};
      return std::nullopt;
    default: return std::nullopt;
  }
}

#elif defined(__aarch64__)

// Nothing tells a fresh fault's address from an old one's.
inline std::optional<ProcessorFault> fresh_fault(const mcontext_t& /*context*/, int /*last*/) {
  return std::nullopt;
}

#endif

}  // namespace profpack::unwind
