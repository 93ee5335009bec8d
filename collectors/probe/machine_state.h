// The registers, relocations and system calls that differ between architectures, as the probe
// meets them.
#pragma once

#include <elf.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <sys/auxv.h>
#include <ucontext.h>

#include <array>
#include <cstdint>
#include <span>

#include "hook.h"
#include "registers.h"

namespace profpack::probe {

#if defined(__x86_64__)

inline constexpr std::uint32_t kAuditArchitecture = AUDIT_ARCH_X86_64;
inline constexpr std::uint32_t kDataSlot = R_X86_64_GLOB_DAT;
inline constexpr std::uint32_t kCallSlot = R_X86_64_JUMP_SLOT;
inline constexpr std::uint32_t kAbsoluteWord = R_X86_64_64;
inline constexpr const char* kLibunwindStep = "_ULx86_64_step";
inline constexpr std::uint32_t kReadLinkCall = SYS_readlink;

inline long read_link(const char* path, std::span<char> target) {
  return system_call(kReadLinkCall, path, target.data(), target.size());
}

// Enough to walk from the function that this is inlined into.
[[gnu::always_inline]] inline unwind::Registers registers_here() {
  std::uint64_t pc = 0;
  std::uint64_t sp = 0;
  std::uint64_t fp = 0;
  asm volatile("mov %%rbp, %0; mov %%rsp, %1; lea 0(%%rip), %2" : "=r"(fp), "=r"(sp), "=r"(pc));
  unwind::Registers registers{pc, sp};
  registers.set(unwind::kFp, fp);
  return registers;
}

inline unwind::Registers registers_in(const ucontext_t& context) {
  constexpr std::array kDwarfOrder{REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                   REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                   REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
  unwind::Registers registers{0, 0};
  for (unsigned number = 0; number < kDwarfOrder.size(); ++number) {
    registers.set(number, context.uc_mcontext.gregs[kDwarfOrder[number]]);
  }
  return registers;
}

#elif defined(__aarch64__)

inline constexpr std::uint32_t kAuditArchitecture = AUDIT_ARCH_AARCH64;
inline constexpr std::uint32_t kDataSlot = R_AARCH64_GLOB_DAT;
inline constexpr std::uint32_t kCallSlot = R_AARCH64_JUMP_SLOT;
inline constexpr std::uint32_t kAbsoluteWord = R_AARCH64_ABS64;
inline constexpr const char* kLibunwindStep = "_ULaarch64_step";
inline constexpr std::uint32_t kReadLinkCall = SYS_readlinkat;

inline long read_link(const char* path, std::span<char> target) {
  return system_call(kReadLinkCall, AT_FDCWD, path, target.data(), target.size());
}

// Claiming x30 makes the function save its return address first.
[[gnu::always_inline]] inline unwind::Registers registers_here() {
  std::uint64_t pc = 0;
  std::uint64_t sp = 0;
  std::uint64_t fp = 0;
  asm volatile("mov %0, x29; mov %1, sp; adr %2, ." : "=r"(fp), "=r"(sp), "=r"(pc) : : "x30");
  unwind::Registers registers{pc, sp};
  registers.set(unwind::kFp, fp);
  return registers;
}

inline unwind::Registers registers_in(const ucontext_t& context) {
  unwind::Registers registers{context.uc_mcontext.pc, context.uc_mcontext.sp};
  for (unsigned number = 0; number < unwind::kSp; ++number) {
    registers.set(number, context.uc_mcontext.regs[number]);
  }
  return registers;
}

#endif

// Asks an indirect function's resolver. Only aarch64 passes it the processor's capabilities.
inline void* resolve_indirect(std::uint64_t resolver) {
  if constexpr (unwind::kIsAarch64) {
    return reinterpret_cast<void* (*)(std::uint64_t, void*)>(resolver)(getauxval(AT_HWCAP),
                                                                       nullptr);
  }
  return reinterpret_cast<void* (*)()>(resolver)();
}

}  // namespace profpack::probe
