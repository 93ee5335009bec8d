#include "collectors/threads/signal_frames.h"

#include <utility>

#include "collectors/unwind/processor_fault.h"

namespace profpack {
namespace {

constexpr std::uint64_t kMaxStackBytes = 1 << 20;
constexpr std::size_t kMostInterruptions = 8;

#if defined(__x86_64__)

// The kernel's rt_sigframe, past the handler's return address.
struct SignalFrame {
  std::array<std::uint64_t, 5> header;
  mcontext_t context;
  std::uint64_t mask;
  siginfo_t info;

  [[nodiscard]] std::uint64_t saved(int index) const { return context.gregs[index]; }

  [[nodiscard]] unwind::Registers registers() const {
    return unwind::Registers{{saved(REG_RAX), saved(REG_RDX), saved(REG_RCX), saved(REG_RBX),
                              saved(REG_RSI), saved(REG_RDI), saved(REG_RBP), saved(REG_RSP),
                              saved(REG_R8), saved(REG_R9), saved(REG_R10), saved(REG_R11),
                              saved(REG_R12), saved(REG_R13), saved(REG_R14), saved(REG_R15),
                              saved(REG_RIP)}};
  }

  // The signal of a tgkill that has just returned. A system call leaves its pc in rcx.
  [[nodiscard]] std::uint64_t raised_signal(pid_t pid) const {
    const bool is_tgkill = saved(REG_RCX) == saved(REG_RIP) && std::cmp_equal(saved(REG_RDI), pid);
    return is_tgkill ? saved(REG_RDX) : 0;
  }

  [[nodiscard]] std::optional<Fault> processor_fault(int last_signal) const {
    const auto fault = unwind::fresh_fault(context, last_signal);
    if (!fault) return std::nullopt;
    return Fault{0, fault->signal, fault->code, fault->address};
  }
};

// The call has pushed its return address, and the callee has done nothing yet.
unwind::Registers before_call(const StandingProcess& process, unwind::Registers registers) {
  registers.set(unwind::kPc, process.word_or_zero(registers.sp()));
  registers.set(unwind::kSp, registers.sp() + sizeof(std::uint64_t));
  return registers;
}

#elif defined(__aarch64__)

// The start of the kernel's rt_sigframe.
struct SignalFrame {
  siginfo_t info;
  std::array<std::byte, 176> header;
  std::uint64_t fault_address;
  std::array<std::uint64_t, unwind::kRegisterCount> saved;

  [[nodiscard]] unwind::Registers registers() const { return unwind::Registers{saved}; }

  [[nodiscard]] std::uint64_t raised_signal(pid_t /*pid*/) const {
    constexpr std::uint64_t kTgkill = 131;
    return saved[8] == kTgkill ? saved[2] : 0;
  }

  // Nothing tells a fresh fault's address from an old one's, so this trusts the last signal.
  [[nodiscard]] std::optional<Fault> processor_fault(int last_signal) const {
    if (last_signal != SIGSEGV || fault_address == 0) return std::nullopt;
    return Fault{0, SIGSEGV, SEGV_MAPERR, fault_address};
  }
};

unwind::Registers before_call(const StandingProcess& /*process*/, unwind::Registers registers) {
  const std::uint64_t link = registers.get(unwind::kReturnAddress).value_or(0);
  registers.set(unwind::kPc, unwind::without_signature(link));
  return registers;
}

#endif

// The kernel writes `info` only for a handler with SA_SIGINFO. Otherwise it is what the stack held.
bool is_written(const siginfo_t& info) {
  return info.si_signo > 0 && info.si_signo < NSIG && info.si_errno == 0 &&
         info.si_code >= SI_TKILL && info.si_code <= SI_KERNEL &&
         (info.si_code != SI_USER || info.si_pid != 0);
}

std::optional<Fault> fault_in(const SignalFrame& frame, const StandingProcess& process,
                              const Fault& last) {
  if (is_written(frame.info) && is_crash_signal(frame.info.si_signo)) {
    return fault_of(0, frame.info);
  }
  if (auto fault = frame.processor_fault(last.signal)) return fault;
  if (std::cmp_equal(frame.raised_signal(process.inner_pid()), last.signal)) {
    return Fault{0, last.signal, SI_TKILL, 0, process.inner_pid()};
  }
  return std::nullopt;
}

// After an overflow the stack pointer is below the stack, and the frames begin at the next mapping.
unwind::AddressRange stack_from(const StandingProcess& process, std::uint64_t sp) {
  const auto stack = std::ranges::find_if(process.mappings(), [&](const Mapping& mapping) {
    return mapping.is_writable && mapping.end > sp;
  });
  if (stack == process.mappings().end()) return {};
  const std::uint64_t start = std::max(sp, stack->start);
  return {start, start + std::min(stack->end - start, kMaxStackBytes)};
}

// A call to an address with no code has left no frame, but its caller is known.
unwind::Registers in_known_code(const StandingProcess& process, const AddressSpace& space,
                                const unwind::Registers& registers) {
  if (space.find(registers.pc()) != nullptr) return registers;
  unwind::Registers caller = before_call(process, registers);
  if (!is_return_address(space, caller.pc())) return registers;
  caller.set(unwind::kPc, caller.pc() - 1);
  return caller;
}

}  // namespace

InterruptedStack unwind_through_signals(const StandingProcess& process, const AddressSpace& space,
                                        StackWalker& walker, pid_t tid, unwind::Registers registers,
                                        const Fault& last) {
  InterruptedStack result;
  auto& frames = result.stack.frames;
  while (result.interruptions.size() < kMostInterruptions) {
    registers = in_known_code(process, space, registers);
    const unwind::AddressRange range = stack_from(process, registers.sp());
    const auto copy = process.read_array<std::byte>(range.start, range.size());
    std::optional<std::uint64_t> signal_frame;
    const Stack part =
        walker.walk(space, registers, unwind::MemoryView::of(copy, range.start), &signal_frame);

    const auto trampoline = std::ranges::find_if(part.frames, is_signal_return);
    const auto saved = trampoline == part.frames.end() || !signal_frame
                           ? std::nullopt
                           : process.read<SignalFrame>(*signal_frame);
    frames.insert(frames.end(), part.frames.begin(), saved ? trampoline + 1 : part.frames.end());
    if (!saved) {
      result.stack.root = part.root;
      break;
    }
    registers = saved->registers();
    std::optional<Fault> fault = fault_in(*saved, process, last);
    if (fault) fault->tid = tid;
    result.interruptions.push_back({frames.size(), registers, fault});
  }
  return result;
}

}  // namespace profpack
