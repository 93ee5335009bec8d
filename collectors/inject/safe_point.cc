#include "collectors/inject/safe_point.h"

#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <span>
#include <utility>

namespace profpack {
namespace {

using Frames = std::span<const Frame>;

Activity activity_in_futex(std::uint64_t operation) {
  switch (static_cast<int>(operation) & FUTEX_CMD_MASK) {
    case FUTEX_WAIT_BITSET: return Activity::kSleeps;  // which glibc's inner locks never use
    case FUTEX_WAIT: return Activity::kTakesLock;
    default: return Activity::kTransfers;
  }
}

Activity activity_in_receive(std::uint64_t flags) {
  return (flags & MSG_WAITALL) == 0 ? Activity::kAwaitsEvents : Activity::kTransfers;
}

// The stack without libc's thread start-up frames. Empty if it does not begin with those, as on a
// fiber, or if the thread is still starting.
std::optional<Frames> above_start(const Runtime& runtime, const Stack& stack) {
  const auto in_libc = [&](const Frame& frame) {
    return runtime.libc.contains(frame.module->image.get());
  };
  Frames frames{stack.frames};
  if (stack.root != StackRoot::kFirstFrame || frames.empty()) return std::nullopt;
  if (stack.is_inferred) return std::nullopt;  // only tables show every signal frame
  const bool is_main = !in_libc(frames.back());
  if (is_main) frames = frames.first(frames.size() - 1);  // the program's _start
  const std::size_t start_frames = is_main ? runtime.frames_below_main : 2;
  if (frames.size() <= start_frames || !std::ranges::all_of(frames.last(start_frames), in_libc))
    return std::nullopt;
  return frames.first(frames.size() - start_frames);
}

// `call` is a run of libc's frames, of which the last is the function that was called.
bool is_harmless_call(const Runtime& runtime, Frames call) {
  const std::uint64_t entry = call.back().address;
  // If a signal interrupted the program's own code, the run is just the sigreturn trampoline.
  if (runtime.signal_returns.contains(entry + 1)) return true;
  return std::ranges::any_of(runtime.harmless_functions,
                             [&](const auto& function) { return function.contains(entry); });
}

// From glibc 2.41, the calls that can be cancelled share their code, and pass their number on the
// stack. Only four calls are ever resumed, and their arguments tell them apart too.
long number_in_shared_entry(const BlockedAt& call, const UniqueFd& memory) {
  constexpr std::uint64_t kLeastPointer = 4096;
  const auto [first, second, third, fourth] = call.arguments;
  const bool may_be_nanosleep = first >= kLeastPointer && (second == 0 || second >= kLeastPointer);
  const auto command = static_cast<int>(second) & FUTEX_CMD_MASK;
  const std::array<std::pair<long, bool>, 3> candidates{{
      {SYS_clock_nanosleep, first < kLeastPointer && second == 0 && third >= kLeastPointer},
      {SYS_futex, first >= kLeastPointer && fourth >= kLeastPointer &&
                      (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET)},
      {SYS_poll, fourth == 0 && std::in_range<int>(static_cast<std::int64_t>(third))},
  }};
  std::array<long, 12> words{};
  read_at(memory.get(), call.sp, bytes_of(words));
  const auto fits = [&](const auto& one) {
    return one.second && std::ranges::count(words, one.first) > 0;
  };
  return !may_be_nanosleep && std::ranges::count_if(candidates, fits) == 1
             ? std::ranges::find_if(candidates, fits)->first
             : call.syscall;
}

}  // namespace

BlockedAt original_call(BlockedAt call, const UniqueFd& memory) {
  // The original number is left only in the code: `mov $NUMBER, %eax; syscall`.
  std::array<std::uint8_t, 7> code{};
  if (call.syscall != SYS_restart_syscall) return call;
  read_at(memory.get(), call.pc - code.size(), bytes_of(code));
  for (const int number : {SYS_poll, SYS_nanosleep, SYS_futex, SYS_clock_nanosleep}) {
    const auto low = static_cast<std::uint8_t>(number);
    if (code == decltype(code){0xb8, low, 0, 0, 0, 0x0f, 0x05}) call.syscall = number;
  }
  if (call.syscall == SYS_restart_syscall) call.syscall = number_in_shared_entry(call, memory);
  return call;
}

Activity activity_in(const BlockedAt& call) {
  switch (call.syscall) {
    case SYS_futex: return activity_in_futex(call.arguments[1]);
    case SYS_recvfrom: return activity_in_receive(call.arguments[3]);
    case SYS_recvmsg: return activity_in_receive(call.arguments[2]);
    case SYS_clock_nanosleep:
    case SYS_nanosleep:
    case SYS_pause:
    case SYS_rt_sigsuspend:
    case SYS_rt_sigtimedwait:
    case SYS_wait4:
    case SYS_waitid: return Activity::kSleeps;
    case SYS_accept:
    case SYS_accept4:
    case SYS_epoll_pwait:
    case SYS_epoll_pwait2:
    case SYS_epoll_wait:
    case SYS_poll:
    case SYS_ppoll:
    case SYS_pselect6:
    case SYS_read:
    case SYS_readv:
    case SYS_select: return Activity::kAwaitsEvents;
    default: return Activity::kTransfers;
  }
}

bool is_safe_point(const Runtime& runtime, const Stack& stack, Activity activity) {
  const std::optional<Frames> above = above_start(runtime, stack);
  if (!above || activity == Activity::kTransfers) return false;
  // The parts of libc count as one.
  const auto image_of = [&](const Frame& frame) -> const Image* {
    const Image* image = frame.module->image.get();
    return runtime.libc.contains(image) ? *runtime.libc.begin() : image;
  };
  for (auto frame = above->begin(); frame != above->end();) {
    const Image* image = image_of(*frame);
    const auto end = std::find_if(frame, above->end(),
                                  [&](const Frame& other) { return image_of(other) != image; });
    // libc never sleeps or polls while it holds the allocator's lock or the loader's.
    const bool waits_here = frame == above->begin() && activity <= Activity::kAwaitsEvents;
    // An allocator linked into the program cannot be told from its other code, but never polls.
    const bool may_allocate = runtime.allocators.contains(image) &&
                              (image != runtime.program || activity != Activity::kAwaitsEvents);
    if (runtime.loader.contains(image) || may_allocate) return false;
    // A handler that ends in a tail call leaves no frame between that call and what it interrupted.
    const bool has_signal_inside = std::any_of(frame + 1, end, [&](const Frame& caller) {
      return runtime.signal_returns.contains(caller.address + 1);
    });
    if (runtime.libc.contains(image) &&
        (has_signal_inside || (!waits_here && !is_harmless_call(runtime, {frame, end})))) {
      return false;
    }
    frame = end;
  }
  return true;
}

}  // namespace profpack
