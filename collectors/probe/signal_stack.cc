#include "signal_stack.h"

#include <cstring>
#include <utility>

#include "machine_state.h"
#include "system_calls.h"
#include "thread_stack.h"

namespace profpack::probe {
namespace {

using unwind::AddressRange;

// A child inherits these, as it does the actions.
constinit bool moves_frames = false;
constinit std::array<void*, NSIG> program_handlers{};

// Go asks the kernel for a thread's alternate stack by an inline system call, adopts the one that
// it finds, and aborts if its handler runs on any other. Its own stacks have no room for a frame.
constinit void* go_handler = nullptr;

bool is_gos_action(int signal, void* handler, std::uint64_t flags, std::uint64_t mask) {
  constexpr std::uint64_t kFlags = SA_ONSTACK | SA_SIGINFO | SA_RESTART;
  constexpr std::uint64_t kStandardSignals = 0x7fffffff;
  return signal == SIGURG && handler == load(program_handlers[SIGSEGV]) &&
         (flags & kFlags) == kFlags && (mask & kStandardSignals) == kStandardSignals;
}

bool is_function(void* handler) {
  const auto action = reinterpret_cast<sighandler_t>(handler);
  return action != SIG_DFL && action != SIG_IGN && action != SIG_HOLD && action != SIG_ERR;
}

void* entry_point() { return reinterpret_cast<void*>(&profpack_enter_handler); }

// As the kernel tells it, for which a stack's top is on it and its bottom is not.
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

// The memory, up to where the frame would have ended, that the kernel would have used without the
// probe. Empty for a frame that had better stay.
AddressRange room_for_frame(std::uint64_t sp) {
  const AddressRange alternate = this_thread.program_stack;
  const std::uint64_t below = sp - unwind::kRedZoneBytes;
  if (alternate.end != 0) return {alternate.start, is_on(alternate, sp) ? below : alternate.end};
  return load(go_handler) == nullptr && own_stack(sp).contains(sp) ? AddressRange{0, below}
                                                                   : AddressRange{};
}

}  // namespace

PlacedHandler profpack_place_signal_frame(int signal, std::uint64_t frame) {
  constexpr std::uint64_t kAlignment = 64;  // of the vector registers' state
  void* handler = load(program_handlers[signal]);
  const PlacedHandler in_place{handler, 0};
  if (this_thread.side_stack == 0 || handler == load(go_handler)) return in_place;
  const AddressRange side = range_of(this_thread.side_stack);
  if (!side.contains(frame)) return in_place;
  // Only a frame that is alone on the side stack can leave it.
  const ucontext_t& context = context_in(frame);
  const std::uint64_t sp = stack_pointer_in(context);
  if (address_of(context.uc_stack.ss_sp) != side.start || is_on(side, sp)) return in_place;

  const AddressRange room = room_for_frame(sp);
  const std::uint64_t bytes = side.end - frame;
  const std::uint64_t end = room.end / kAlignment * kAlignment;
  if (end < room.start + bytes) return in_place;
  const auto shift = static_cast<std::int64_t>(end - side.end);
  std::memcpy(reinterpret_cast<void*>(frame + shift), reinterpret_cast<void*>(frame), bytes);
  shift_pointers_in(context_in(frame + shift), shift);
  return {handler, shift};
}

void start_moving_signal_frames() { moves_frames = true; }

bool take_signal_stack() {
  if (this_thread.side_stack != 0) return true;
  const SideStack stack = claim_side_stack();
  if (stack == 0) return false;
  const stack_t own = as_stack(range_of(stack));
  stack_t programs{};
  // The rest are kept for threads that borrow one.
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
  // If the kernel keeps it, no other thread may ever have it.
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
  // A frame that could not be moved stands in for one that is there.
  return alternate.end != 0 &&
         (is_on(alternate, sp) || is_on(range_of(this_thread.side_stack), sp));
}

ActionChange::ActionChange(int signal)
    : signal_(signal > 0 && signal < NSIG ? signal : 0),
      handler_before_(load(program_handlers[signal_])) {}

void* ActionChange::for_kernel(void* handler, std::uint64_t flags, std::uint64_t mask) const {
  if (!is_function(handler)) return handler;
  note_program_handler();
  if (!moves_frames || (flags & SA_ONSTACK) == 0 || handler == entry_point() ||
      is_vfork_child(Visit{})) {
    return handler;
  }
  if (is_gos_action(signal_, handler, flags, mask)) store(go_handler, handler);
  store(program_handlers[signal_], handler);
  return entry_point();
}

void* ActionChange::for_program(void* handler) const {
  return handler == entry_point() ? handler_before_ : handler;
}

}  // namespace profpack::probe
