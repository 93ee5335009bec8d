#include "collectors/threads/crash_cause.h"

#include <fmt/format.h>

namespace profpack {
namespace {

constexpr std::uint64_t kNullPages = 1 << 16;  // Linux maps nothing below this by default
constexpr std::uint64_t kLargestFrame = std::uint64_t{1} << 28;
constexpr std::uint64_t kFarthestProbe = 1 << 14;  // how far below its stack pointer code reaches
constexpr int kSeccompCode = 1;                    // SYS_SECCOMP, which not every libc has

std::string segmentation_cause(const StandingProcess& process, const Fault& fault,
                               const unwind::Registers& registers) {
  if (fault.address == registers.pc()) {
    return fault.address < kNullPages ? "a call through a null pointer"
                                      : "a jump to an address that holds no code";
  }
  if (fault.address < kNullPages) return "a null pointer";
  const Mapping* mapping = process.mapping_at(fault.address);
  const bool is_unmapped =
      process.mappings().empty() ? fault.code == SEGV_MAPERR : mapping == nullptr;
  if (is_unmapped) return "a pointer to memory that is not mapped";
  if (mapping == nullptr || mapping->is_writable)
    return "an access that the memory's protection forbade";
  return mapping->is_readable ? "a write to read-only memory"
                              : "an access to a guard page or to reserved memory";
}

std::string bus_cause(const StandingProcess& process, const Fault& fault) {
  if (fault.code == BUS_ADRALN) return "a misaligned access";
  if (fault.code == BUS_MCEERR_AR || fault.code == BUS_MCEERR_AO) {
    return "a hardware error in memory";
  }
  const Mapping* mapping = process.mapping_at(fault.address);
  return process.mappings().empty() || (mapping != nullptr && mapping->inode != 0)
             ? "a mapped file that was truncated, or whose device is full or failing"
             : "memory that the kernel could not supply";
}

std::string arithmetic_cause(int code) {
  if (code == FPE_INTDIV) return "an integer division by zero, or of the least integer by -1";
  return code == FPE_INTOVF ? "an integer overflow" : "a floating-point exception";
}

// Compilers emit these for __builtin_trap, and where they prove that behaviour is undefined.
bool is_trap_instruction(const StandingProcess& process, std::uint64_t pc) {
  constexpr std::uint16_t kUd2 = 0x0b0f;
  return !unwind::kIsAarch64 && process.read<std::uint16_t>(pc) == kUd2;
}

// A signal that a thread sends to itself arrives as that call returns, unless it is blocked.
bool has_left_system_call(const StandingProcess& process, std::uint64_t pc) {
  constexpr std::uint16_t kSyscall = 0x050f;
  constexpr std::uint32_t kSvc = 0xd4000001;
  return unwind::kIsAarch64 ? process.read<std::uint32_t>(pc - 4).value_or(kSvc) == kSvc
                            : process.read<std::uint16_t>(pc - 2).value_or(kSyscall) == kSyscall;
}

std::string sent_cause(const StandingProcess& process, const Fault& fault, std::uint64_t pc) {
  if (fault.sender == process.inner_pid()) {
    if (fault.signal == SIGABRT) return "it aborted";
    return has_left_system_call(process, pc) || !is_crash_signal(fault.signal)
               ? "it raised the signal itself"
               : "probably a fault, whose signal the program's handler raised again";
  }
  return fault.sender > 0 ? fmt::format("a signal from another process, pid {}", fault.sender)
                          : "a signal from outside";
}

}  // namespace

bool is_stack_overflow(const StandingProcess& process, const Fault& fault,
                       const unwind::Registers& registers) {
  if (fault.signal != SIGSEGV || fault.code <= 0) return false;
  const std::uint64_t sp = registers.sp();
  // Without the mappings, a fault beside the stack pointer has to do.
  if (process.mappings().empty()) return fault.address + kFarthestProbe - sp < 2 * kFarthestProbe;
  const auto stack = std::ranges::find_if(process.mappings(), [&](const Mapping& mapping) {
    return mapping.is_writable && mapping.end > sp;
  });
  if (stack == process.mappings().end() || stack->start > sp + kLargestFrame) return false;
  // The kernel gives no address if it found no room for a handler's frame.
  if (fault.code == SI_KERNEL) return sp < stack->start;
  return fault.address < stack->start && fault.address + kFarthestProbe >= sp;
}

std::string cause_of(const StandingProcess& process, const Fault& fault,
                     const unwind::Registers& registers) {
  if (fault.code <= 0) return sent_cause(process, fault, registers.pc());
  if (is_stack_overflow(process, fault, registers)) return "a stack overflow";
  const bool is_access = fault.signal == SIGSEGV || fault.signal == SIGBUS;
  if (is_access && fault.code == SI_KERNEL) return "a pointer that is corrupt or misaligned";
  switch (fault.signal) {
    case SIGSEGV: return segmentation_cause(process, fault, registers);
    case SIGBUS: return bus_cause(process, fault);
    case SIGFPE: return arithmetic_cause(fault.code);
    case SIGILL:
      return is_trap_instruction(process, registers.pc())
                 ? "a trap instruction, as of __builtin_trap or a failed check"
                 : "an illegal instruction, perhaps one that this processor lacks";
    case SIGTRAP: return "a breakpoint or trap instruction";
    case SIGSYS:
      return fault.code == kSeccompCode ? "a system call that its seccomp filter forbids"
                                        : "a bad system call";
    case SIGXCPU: return "its limit on CPU time";
    default: return "a signal from the kernel or the terminal";
  }
}

}  // namespace profpack
