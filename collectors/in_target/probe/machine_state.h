// The registers, relocations and signal frames that differ between architectures.
#pragma once

#include <elf.h>
#include <ucontext.h>

#include <array>
#include <csignal>
#include <cstdint>

#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/probe_state.h"
#include "collectors/unwind/registers.h"

#pragma GCC visibility push(hidden)
namespace profpack::probe {

extern "C" {

// Calls `work` with the stack pointer at `top` or, if that is 0, where it is.
void profpack_switch_stack(void (*work)(void* closure, const FrameRecord* caller), void* closure,
                           std::uint64_t top);

// A signal handler that calls the next two functions. The first may move its frame, and returns by
// how much. The second runs on the new stack, and returns the handler to jump to.
void profpack_enter_handler();
std::int64_t profpack_move_signal_frame(int signal, void* info, void* context, std::uint64_t frame);
void* profpack_begin_handler(int signal, void* info, void* context, std::uint64_t frame);

}  // extern "C"

// The kernel resumes an interrupted sleep by having the thread call restart_syscall, which fails
// with EINTR after any sigreturn. So if the signal came just before that call, this leaves the
// handler without sigreturn, restoring the mask with rt_sigprocmask. Otherwise it returns.
void resume_if_restarting(const ucontext_t& context);

// The caller's registers, as they will be when the function that made the record returns.
inline unwind::Registers registers_behind(const FrameRecord& record) {
  unwind::Registers registers{record.return_address, address_of(&record + 1)};
  registers.set(unwind::kFp, record.frame_pointer);
  return registers;
}

#if defined(__x86_64__)

inline constexpr std::uint32_t kDataSlot = R_X86_64_GLOB_DAT;
inline constexpr std::uint32_t kCallSlot = R_X86_64_JUMP_SLOT;
inline constexpr std::uint32_t kAbsoluteWord = R_X86_64_64;
inline constexpr const char* kLibunwindStep = "_ULx86_64_step";
inline constexpr std::size_t kLeastSignalStackBytes = 2048;

extern "C" void profpack_signal_return();
inline constexpr void (*kSignalReturn)() = profpack_signal_return;

// `frame` is the stack pointer with which a handler starts.
inline ucontext_t& context_in(std::uint64_t frame) {
  return *reinterpret_cast<ucontext_t*>(frame + sizeof(void*));
}

inline std::uint64_t stack_pointer_in(const ucontext_t& context) {
  return context.uc_mcontext.gregs[REG_RSP];
}

// Whether the thread will run the instruction that faulted again. The processor sets its resume
// flag at a fault, and a signal that a thread queues for itself comes without.
inline bool is_at_fault(const ucontext_t& context) {
  constexpr greg_t kResumeFlag = 1 << 16;
  return (context.uc_mcontext.gregs[REG_EFL] & kResumeFlag) != 0;
}

// A breakpoint and a forbidden system call are reported from behind their instruction.
inline void step_back_to_trap(ucontext_t& context, const siginfo_t& info) {
  if (info.si_signo == SIGTRAP && info.si_code == SI_KERNEL)
    context.uc_mcontext.gregs[REG_RIP] -= 1;
  if (info.si_signo == SIGSYS) context.uc_mcontext.gregs[REG_RIP] -= 2;
}

// Adjusts the pointers that a moved signal frame has into itself.
inline void shift_pointers_in(ucontext_t& context, std::int64_t shift) {
  auto*& vector_state = context.uc_mcontext.fpregs;
  if (vector_state == nullptr) return;
  vector_state = reinterpret_cast<fpregset_t>(address_of(vector_state) + shift);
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

inline constexpr std::uint32_t kDataSlot = R_AARCH64_GLOB_DAT;
inline constexpr std::uint32_t kCallSlot = R_AARCH64_JUMP_SLOT;
inline constexpr std::uint32_t kAbsoluteWord = R_AARCH64_ABS64;
inline constexpr const char* kLibunwindStep = "_ULaarch64_step";
inline constexpr std::size_t kLeastSignalStackBytes = 5120;
inline constexpr void (*kSignalReturn)() = nullptr;  // the vDSO has one

inline ucontext_t& context_in(std::uint64_t frame) {
  return *reinterpret_cast<ucontext_t*>(frame + sizeof(siginfo_t));
}

inline std::uint64_t stack_pointer_in(const ucontext_t& context) { return context.uc_mcontext.sp; }

inline bool is_at_fault(const ucontext_t& /*context*/) { return false; }

inline void step_back_to_trap(ucontext_t& context, const siginfo_t& info) {
  if (info.si_signo == SIGSYS) context.uc_mcontext.pc -= 4;
}

// State that does not fit in the context lies behind it, and one of its records says where.
inline void shift_pointers_in(ucontext_t& context, std::int64_t shift) {
  for (unsigned char* at = context.uc_mcontext.__reserved;;) {
    auto& record = *reinterpret_cast<extra_context*>(at);
    if (record.head.magic == 0) return;
    if (record.head.magic == EXTRA_MAGIC) record.datap += shift;
    at += record.head.size;
  }
}

inline unwind::Registers registers_in(const ucontext_t& context) {
  unwind::Registers registers{context.uc_mcontext.pc, context.uc_mcontext.sp};
  for (unsigned number = 0; number < unwind::kSp; ++number) {
    registers.set(number, context.uc_mcontext.regs[number]);
  }
  return registers;
}

#endif

// Calls an IFUNC resolver. Only aarch64 passes it the processor's capabilities.
inline void* resolve_indirect(std::uint64_t resolver) {
  if constexpr (unwind::kIsAarch64) {
    return reinterpret_cast<void* (*)(std::uint64_t, void*)>(resolver)(getauxval(AT_HWCAP),
                                                                       nullptr);
  }
  return reinterpret_cast<void* (*)()>(resolver)();
}

}  // namespace profpack::probe
#pragma GCC visibility pop
