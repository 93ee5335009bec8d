#include "collectors/in_target/probe/signal_stack.h"

#include <cstring>
#include <utility>

#include "collectors/in_target/probe/backtrace.h"
#include "collectors/in_target/probe/crash_handler.h"
#include "collectors/in_target/probe/machine_state.h"
#include "collectors/in_target/probe/system_calls.h"

namespace profpack::probe {
namespace {

using unwind::AddressRange;

// A child inherits these, as it does the actions.
constinit bool moves_frames = false;
struct ProgramAction {
  void* handler;
  std::uint64_t mask;
  std::uint64_t flags;
};
constinit std::array<ProgramAction, NSIG> program_actions{};

// Go asks the kernel for a thread's alternate stack by an inline system call, adopts the one that
// it finds, and aborts if its handler runs on any other. Its own stacks have no room for a frame.
constinit void* go_handler = nullptr;

bool is_gos_action(int signal, void* handler, std::uint64_t flags, std::uint64_t mask) {
  constexpr std::uint64_t kFlags = SA_ONSTACK | SA_SIGINFO | SA_RESTART;
  constexpr std::uint64_t kStandardSignals = 0x7fffffff;
  return signal == SIGURG && handler == load(program_actions[SIGSEGV].handler) &&
         (flags & kFlags) == kFlags && (mask & kStandardSignals) == kStandardSignals;
}

bool is_function(void* handler) {
  const auto action = reinterpret_cast<sighandler_t>(handler);
  return action != SIG_DFL && action != SIG_IGN && action != SIG_HOLD && action != SIG_ERR;
}

void* entry_point() { return reinterpret_cast<void*>(&profpack_enter_handler); }

// The kernel's test: a stack's top address counts as on it, and its bottom does not.
bool is_on(AddressRange stack, std::uint64_t sp) { return stack.contains(sp - 1); }

stack_t as_stack(AddressRange range) {
  return {reinterpret_cast<void*>(range.start), range.end == 0 ? SS_DISABLE : 0,
          range.end - range.start};
}

// A signal may come between the stores, and must find either stack or none.
void set_program_stack(const stack_t& stack) {
  AddressRange& range = this_thread.program_stack;
  const bool is_off = (stack.ss_flags & SS_DISABLE) != 0;
  store(range.end, 0);
  store(range.start, is_off ? 0 : address_of(stack.ss_sp));
  store(range.end, is_off ? 0 : range.start + stack.ss_size);
}

// The memory in which the kernel would have put the signal frame without the probe. Empty if the
// frame should stay on the side stack.
AddressRange room_for_frame(std::uint64_t sp) {
  const AddressRange alternate = this_thread.program_stack;
  const std::uint64_t below = sp - unwind::kRedZoneBytes;
  if (alternate.end != 0) return {alternate.start, is_on(alternate, sp) ? below : alternate.end};
  const bool may_be_gos = load(go_handler) != nullptr && !own_stack(sp).contains(sp);
  return may_be_gos ? AddressRange{} : AddressRange{0, below};
}

// Code that finds the handler by an inline system call may call it directly, with no signal frame.
bool is_from_kernel(int signal, const void* context, std::uint64_t frame) {
  return context == &context_in(frame) ||
         (unwind::kIsAarch64 && (load(program_actions[signal].flags) & SA_SIGINFO) == 0);
}

}  // namespace

std::int64_t profpack_move_signal_frame(int signal, void* /*info*/, void* context,
                                        std::uint64_t frame) {
  constexpr std::uint64_t kAlignment = 64;  // of the vector registers' state
  if (this_thread.side_stack == 0 || !is_from_kernel(signal, context, frame) ||
      load(program_actions[signal].handler) == load(go_handler)) {
    return 0;
  }
  // Only a frame that is alone on the side stack can leave it.
  const AddressRange side = range_of(this_thread.side_stack);
  const std::uint64_t sp = stack_pointer_in(context_in(frame));
  if (!side.contains(frame) || is_on(side, sp)) return 0;

  const AddressRange room = room_for_frame(sp);
  const std::uint64_t bytes = side.end - frame;
  const std::uint64_t end = room.end / kAlignment * kAlignment;
  if (end < room.start + bytes) return 0;
  const auto shift = static_cast<std::int64_t>(end - side.end);
  std::memcpy(reinterpret_cast<void*>(frame + shift), reinterpret_cast<void*>(frame), bytes);
  shift_pointers_in(context_in(frame + shift), shift);
  return shift;
}

// Sets the mask that the program asked for. Until the frame was moved every signal was blocked, or
// a nested handler's frame would have been stuck on the side stack.
void* profpack_begin_handler(int signal, void* /*info*/, void* context, std::uint64_t frame) {
  const ProgramAction& action = program_actions[signal];
  if ((load(action.flags) & SA_RESETHAND) != 0) catch_if_default(signal);
  if (is_from_kernel(signal, context, frame) && may_call(set_of({SYS_rt_sigprocmask}))) {
    std::uint64_t mask = context_in(frame).uc_sigmask.__val[0] | load(action.mask);
    if ((load(action.flags) & SA_NODEFER) == 0) mask |= std::uint64_t{1} << (signal - 1);
    direct_call(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof mask);
  }
  return load(action.handler);
}

void start_moving_signal_frames() { moves_frames = true; }

bool take_signal_stack() {
  if (this_thread.side_stack != 0) return true;
  const SideStack stack = claim_side_stack();
  if (stack == 0) return false;
  const stack_t own = as_stack(range_of(stack));
  stack_t programs{};
  // Stacks with higher numbers are kept for borrowing.
  if (stack > kMaxTimedThreads || system_call(SYS_sigaltstack, &own, &programs) != 0) {
    release_side_stack(stack);
    return false;
  }
  set_program_stack(programs);
  store(this_thread.side_stack, stack);
  return true;
}

void give_back_signal_stack() {
  if (this_thread.side_stack == 0) return;
  const stack_t programs = as_stack(this_thread.program_stack);
  // If the kernel still has it as the signal stack, it must never be reused.
  if (system_call(SYS_sigaltstack, &programs, nullptr) != 0) return;
  set_program_stack(as_stack({}));
  release_side_stack(std::exchange(this_thread.side_stack, 0));
}

std::optional<int> imitate_sigaltstack(const stack_t* stack, stack_t* previous) {
  if (this_thread.side_stack == 0) return std::nullopt;
  stack_t before = as_stack(this_thread.program_stack);
  if (is_on_program_signal_stack()) before.ss_flags = SS_ONSTACK;
  if (stack != nullptr) {
    if (before.ss_flags == SS_ONSTACK) return EPERM;
    const bool is_plain = stack->ss_flags == 0 || stack->ss_flags == SS_ONSTACK;
    if (!is_plain && stack->ss_flags != SS_DISABLE) return std::nullopt;
    if (is_plain && stack->ss_size < kLeastSignalStackBytes) return ENOMEM;
    set_program_stack(*stack);
  }
  if (previous != nullptr) *previous = before;
  return 0;
}

bool is_on_program_signal_stack() {
  const std::uint64_t sp = address_of(__builtin_frame_address(0));
  const AddressRange alternate = this_thread.program_stack;
  // A handler whose frame had to stay on the side stack counts as on the program's.
  return alternate.end != 0 &&
         (is_on(alternate, sp) || is_on(range_of(this_thread.side_stack), sp));
}

ActionChange::ActionChange(int signal)
    : signal_(signal > 0 && signal < NSIG ? signal : 0),
      before_{load(program_actions[signal_].handler), load(program_actions[signal_].mask)} {}

HandlerAndMask ActionChange::for_kernel(HandlerAndMask wanted, std::uint64_t flags) const {
  if (!is_function(wanted.handler)) return wanted;
  note_program_handler();
  const bool may_move = (flags & SA_ONSTACK) != 0;
  // The kernel restores the default action as it starts such a handler, which no hook would see.
  const bool resets = (flags & SA_RESETHAND) != 0 && is_crash_signal(signal_);
  if (!moves_frames || !(may_move || resets) || wanted.handler == entry_point() ||
      is_vfork_child(RegionGuard{})) {
    return wanted;
  }
  if (is_gos_action(signal_, wanted.handler, flags, wanted.mask)) store(go_handler, wanted.handler);
  constexpr std::uint64_t kUnblockable = 1 << (SIGKILL - 1) | 1 << (SIGSTOP - 1);
  ProgramAction& action = program_actions[signal_];
  store(action.mask, wanted.mask & ~kUnblockable);
  store(action.flags, flags);
  store(action.handler, wanted.handler);
  const bool blocks_all = may_move && may_call(set_of({SYS_rt_sigprocmask}));
  return {entry_point(), blocks_all ? ~std::uint64_t{0} : wanted.mask};
}

HandlerAndMask ActionChange::for_program(HandlerAndMask previous) const {
  return previous.handler == entry_point() ? before_ : previous;
}

}  // namespace profpack::probe
