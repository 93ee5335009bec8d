#include "collectors/inject/borrowed_thread.h"

#include <cpuid.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <thread>

#include "collectors/inject/safe_point.h"
#include "collectors/linux/thread_stop.h"
#include "collectors/unwind/architecture.h"

namespace profpack {
namespace {

constexpr Duration kStepPatience = 1s;
constexpr Duration kSpinTime = 200us;
constexpr std::uint64_t kSyscallBytes = 2;
constexpr std::uint64_t kDirectionFlag = 0x400;

// Two signals stay unblocked. glibc's setuid holds a lock that dlopen needs until every thread has
// handled signal 33, and a seccomp filter may use SIGSYS to have the program emulate a call.
constexpr int kSetIdSignal = 33;
constexpr std::uint64_t kLeftUnblocked = 1ULL << (kSetIdSignal - 1) | 1ULL << (SIGSYS - 1);

// What sigreturn finds at the stack pointer, once a `ret` has taken the first word.
struct SignalFrame {
  std::uint64_t return_address;
  ucontext_t context;
};

// The size of the standard XSAVE layout for these features.
std::uint32_t vector_state_bytes(std::uint64_t features) {
  std::uint32_t end = 576;
  for (unsigned feature = 2; feature < 64; ++feature) {
    std::array<unsigned, 4> answer{};  // the size, and then the offset
    if ((features >> feature & 1) == 0) continue;
    __cpuid_count(0xd, feature, answer[0], answer[1], answer[2], answer[3]);
    end = std::max(end, answer[0] + answer[1]);
  }
  return end;
}

// The vector registers in a signal frame's format. Without the magic numbers, the kernel would
// silently restore only their lower halves. Empty for a thread whose AMX tiles are in use.
std::vector<std::byte> read_vector_state(pid_t tid) {
  constexpr std::size_t kDescription = 464;  // where ptrace gives the features that are enabled
  constexpr std::size_t kFeaturesInUse = 512;
  constexpr std::uint64_t kTiles = 1 << 18;  // only the frames of threads that asked have room
  std::vector<std::byte> state(1 << 15);
  const auto view = unwind::MemoryView::of(state);
  iovec extent{state.data(), state.size() - sizeof(std::uint64_t)};  // in whole words
  if (ptrace(PTRACE_GETREGSET, tid, NT_X86_XSTATE, &extent) != 0 ||
      (view.word_or_zero(kFeaturesInUse) & kTiles) != 0) {
    return {};
  }
  const std::uint64_t features = view.word_or_zero(kDescription) & ~kTiles;
  static const std::uint32_t bytes = vector_state_bytes(features);
  const _fpx_sw_bytes description{FP_XSTATE_MAGIC1, bytes + std::uint32_t{FP_XSTATE_MAGIC2_SIZE},
                                  features, bytes};
  std::memcpy(&state[kDescription], &description, sizeof description);
  // Kernels differ on which of the two sizes locates the closing magic number.
  const std::uint32_t mark = FP_XSTATE_MAGIC2;
  for (const std::size_t end : {std::size_t{bytes}, extent.iov_len}) {
    std::memcpy(&state[end], &mark, sizeof mark);
  }
  state.resize(extent.iov_len + sizeof mark);
  return state;
}

// A write through /proc would succeed on a guard page too. The main stack grows as needed.
bool is_room_on_stack(std::span<const Mapping> mappings, std::uint64_t lowest, std::uint64_t sp) {
  return std::ranges::any_of(mappings, [&](const Mapping& stack) {
    return stack.is_writable && stack.start <= sp && sp < stack.end &&
           (stack.start <= lowest || stack.path == "[stack]");
  });
}

bool waits_with_own_mask(const user_regs_struct& registers) {
  switch (registers.orig_rax) {
    case SYS_rt_sigsuspend: return true;
    case SYS_ppoll: return registers.r10 != 0;
    case SYS_epoll_pwait: return registers.r8 != 0;
    case SYS_io_pgetevents:
    case SYS_pselect6: return registers.r9 != 0;
    default: return false;
  }
}

}  // namespace

BorrowedThread::BorrowedThread(const Process& process, pid_t tid, const UniqueFd& memory,
                               const Runtime& runtime)
    : process_(process), tid_(tid), memory_(memory), runtime_(runtime) {
  ptrace(PTRACE_GETREGS, tid_, nullptr, &registers_);
  const user_regs_struct& r = registers_;
  if (static_cast<long>(r.orig_rax) >= 0 && will_restart(static_cast<long>(r.rax))) {
    call_ = original_call(
        {static_cast<long>(r.orig_rax), r.rsp, r.rip, {r.rdi, r.rsi, r.rdx, r.r10}}, memory);
  }
}

UniqueFd BorrowedThread::open_memory() const {
  return process_.open_file("task/" + std::to_string(tid_) + "/mem", O_RDWR);
}

// Whether the thread is in the stop that we asked for, not in a signal-delivery or group stop.
bool BorrowedThread::is_in_plain_stop() const {
  siginfo_t info{};
  return ptrace(PTRACE_GETSIGINFO, tid_, nullptr, &info) == 0 &&
         info.si_code == (PTRACE_EVENT_STOP << 8 | SIGTRAP);
}

// The kernel would abort an rseq critical section now, but not when sigreturn resumes it.
bool BorrowedThread::may_be_in_restartable_sequence() const {
  __ptrace_rseq_configuration rseq{};
  if (ptrace(PTRACE_GET_RSEQ_CONFIGURATION, tid_, sizeof rseq, &rseq) < 0 ||
      rseq.rseq_abi_pointer == 0) {
    return false;
  }
  std::uint64_t current = 0;
  read_at(memory_.get(), rseq.rseq_abi_pointer + sizeof(std::uint64_t), bytes_of(current));
  return current != 0;
}

ucontext_t BorrowedThread::context(std::uint64_t vector_state) const {
  constexpr unsigned long kHasVectorStateAndStackSegment = 7;
  constexpr int kInvalidFlags = 0x7000;  // which leave the alternate stack as it is
  const user_regs_struct& r = registers_;
  const std::uint64_t result = call_ ? call_->syscall : r.rax;
  const std::uint64_t pc = call_ ? r.rip - kSyscallBytes : r.rip;
  const std::uint64_t segments = r.cs | r.ss << 48;
  const std::array<std::uint64_t, REG_CSGSFS + 1> words{
      r.r8,  r.r9,  r.r10, r.r11,  r.r12, r.r13, r.r14, r.r15,    r.rdi,   r.rsi,
      r.rbp, r.rbx, r.rdx, result, r.rcx, r.rsp, pc,    r.eflags, segments};
  ucontext_t saved{.uc_flags = kHasVectorStateAndStackSegment};
  saved.uc_stack.ss_flags = kInvalidFlags;
  std::memcpy(saved.uc_mcontext.gregs, words.data(), sizeof words);
  saved.uc_mcontext.fpregs = reinterpret_cast<fpregset_t>(vector_state);
  saved.uc_sigmask.__val[0] = mask_;
  return saved;
}

bool BorrowedThread::save(std::span<const Mapping> mappings) {
  const auto status = process_.thread_status(tid_);
  const std::vector<std::byte> vectors = read_vector_state(tid_);
  // Without the option, a system call's stop would turn into SIGTRAP at profpack's death.
  if (!status || vectors.empty() || !is_in_plain_stop() || may_be_in_restartable_sequence() ||
      ptrace(PTRACE_GETSIGMASK, tid_, sizeof mask_, &mask_) != 0 ||
      ptrace(PTRACE_SETOPTIONS, tid_, nullptr, PTRACE_O_TRACESYSGOOD) != 0) {
    return false;
  }
  // During a wait such as ppoll, the status has the wait's mask and `mask_` the one from before.
  // Before Linux 5.1 both are the wait's, unless a vendor mended that, and the other would be lost.
  if (mask_ == status->blocked_signals && waits_with_own_mask(registers_) &&
      !kernel_is_at_least("5.1")) {
    return false;
  }
  if (call_) waking_signals_ = status->caught_signals & ~status->blocked_signals & ~mask_;

  const std::uint64_t vectors_at = (registers_.rsp - unwind::kRedZoneBytes - vectors.size()) & ~63;
  frame_ = ((vectors_at - sizeof(SignalFrame)) & ~15) - sizeof(std::uint64_t);
  SignalFrame frame{runtime_.signal_return, context(vectors_at)};
  return is_room_on_stack(mappings, frame_, registers_.rsp) &&
         write_at(memory_.get(), vectors_at, vectors) &&
         write_at(memory_.get(), frame_, bytes_of(frame));
}

void BorrowedThread::describe_wait(loader::LoadRequest& request) const {
  request.saved = reinterpret_cast<ucontext_t*>(frame_ + offsetof(SignalFrame, context));
  request.waking_signals = waking_signals_;
  request.obeys_sa_restart = static_cast<long>(registers_.rax) == kRestartByAction;
}

user_regs_struct BorrowedThread::registers_for(std::uint64_t code) const {
  user_regs_struct registers = registers_;
  registers.rip = code;
  registers.rsp = frame_;
  registers.orig_rax = ~0ULL;  // there is no call for the kernel to restart
  registers.eflags &= ~kDirectionFlag;
  return registers;
}

bool BorrowedThread::run_to_next_syscall_stop(user_regs_struct& registers) const {
  if (ptrace(PTRACE_SYSCALL, tid_, nullptr, nullptr) != 0) return false;
  const auto start = Clock::now();
  siginfo_t info{};
  while (ptrace(PTRACE_GETSIGINFO, tid_, nullptr, &info) != 0) {
    const Duration waited = Clock::now() - start;
    if (waited > kStepPatience) return false;
    if (waited > kSpinTime) std::this_thread::sleep_for(20us);
  }
  return is_syscall_stop(info) && ptrace(PTRACE_GETREGS, tid_, nullptr, &registers) == 0;
}

std::optional<long> BorrowedThread::system_call(long number,
                                                const std::array<std::uint64_t, 6>& arguments) {
  user_regs_struct r = registers_for(runtime_.system_call);
  r.rax = number;
  std::tie(r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9) = std::tuple_cat(arguments);
  // Registers first: once they are set, the thread restores its own mask even if profpack dies.
  std::uint64_t blocked = mask_ | ~kLeftUnblocked;
  if (ptrace(PTRACE_SETREGS, tid_, nullptr, &r) != 0 ||
      ptrace(PTRACE_SETSIGMASK, tid_, sizeof blocked, &blocked) != 0) {
    return std::nullopt;
  }
  const bool has_entered = run_to_next_syscall_stop(r);
  if (!has_entered || !run_to_next_syscall_stop(r)) return std::nullopt;
  return static_cast<long>(r.rax);
}

bool BorrowedThread::enter_loader(std::uint64_t mapping, std::uint64_t bytes) {
  user_regs_struct registers = registers_for(mapping);
  registers.r12 = bytes;
  registers.r13 = runtime_.system_call;
  return ptrace(PTRACE_SETREGS, tid_, nullptr, &registers) == 0;
}

}  // namespace profpack
