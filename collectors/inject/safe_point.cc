#include "collectors/inject/safe_point.h"

#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <span>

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
  constexpr std::size_t kStartFrames = 2;
  const auto in_libc = [&](const Frame& frame) {
    return frame.module->image.get() == runtime.libc;
  };
  Frames frames{stack.frames};
  if (stack.root != StackRoot::kFirstFrame || frames.size() <= kStartFrames) return std::nullopt;
  if (stack.is_inferred) return std::nullopt;  // only tables show every signal frame
  if (!in_libc(frames.back())) frames = frames.first(frames.size() - 1);  // the program's _start
  if (!std::ranges::all_of(frames.last(kStartFrames), in_libc)) return std::nullopt;
  return frames.first(frames.size() - kStartFrames);
}

// `call` is a run of libc's frames, of which the last is the function that was called.
bool is_harmless_call(const Runtime& runtime, Frames call) {
  const std::uint64_t entry = call.back().address;
  // If a signal interrupted the program's own code, the run is just the sigreturn trampoline.
  if (entry + 1 == runtime.signal_return) return true;
  return std::ranges::any_of(runtime.harmless_functions,
                             [&](const auto& function) { return function.contains(entry); });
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
  const auto image_of = [](const Frame& frame) { return frame.module->image.get(); };
  for (auto frame = above->begin(); frame != above->end();) {
    const Image* image = image_of(*frame);
    const auto end = std::find_if(frame, above->end(),
                                  [&](const Frame& other) { return image_of(other) != image; });
    // libc never sleeps or polls while it holds the allocator's lock or the loader's.
    const bool waits_here = frame == above->begin() && activity <= Activity::kAwaitsEvents;
    // An allocator linked into the program cannot be told from its other code, but never polls.
    const bool may_allocate = runtime.allocators.contains(image) &&
                              (image != runtime.program || activity != Activity::kAwaitsEvents);
    if (image == runtime.loader || may_allocate) return false;
    // A handler that ends in a tail call leaves no frame between that call and what it interrupted.
    const bool has_signal_inside = std::any_of(frame + 1, end, [&](const Frame& caller) {
      return caller.address + 1 == runtime.signal_return;
    });
    if (image == runtime.libc &&
        (has_signal_inside || (!waits_here && !is_harmless_call(runtime, {frame, end})))) {
      return false;
    }
    frame = end;
  }
  return true;
}

}  // namespace profpack
