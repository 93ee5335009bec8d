// Side stacks are the probe's own stacks. A hook may be called on a fiber with a few hundred bytes
// to spare, so larger work runs on one of these. A thread with timers owns one, which is also its
// alternate signal stack; any other borrows one for each piece of work. Signal-safe.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "collectors/in_target/probe/probe_state.h"

#pragma GCC visibility push(hidden)
namespace profpack::probe {

// The number of a stack, counted from 1. 0 is none.
using SideStack = std::uint32_t;
inline constexpr SideStack kMaxSideStacks = 2 * kMaxTimedThreads;

// The vacant one with the lowest number, or 0 if there is none and no more can be mapped.
SideStack claim_side_stack();
void release_side_stack(SideStack stack);

unwind::AddressRange range_of(SideStack stack);

// In a forked child, which does not have the other threads.
void release_side_stacks_of_other_threads();

// From now on, signals are blocked while a thread is on a side stack. A handler would have little
// room there, and a garbage collector's handler would not find the thread's stack.
void note_program_handler();

enum class IfNoStack : std::uint8_t { kGiveUp, kStayHere };

using SideWork = void (*)(void* closure, const FrameRecord* caller);
bool run_on_side_stack(SideWork work, void* closure, IfNoStack otherwise);

// False if the work was not done. `work` must not wait.
template <typename Work>
[[gnu::always_inline]] inline bool on_side_stack(Work&& work,
                                                 IfNoStack otherwise = IfNoStack::kStayHere) {
  return run_on_side_stack(
      [](void* closure, const FrameRecord* caller) {
        const FrameRecord* outer = std::exchange(this_thread.hook_frame, caller);
        (*static_cast<std::remove_reference_t<Work>*>(closure))();
        this_thread.hook_frame = outer;
      },
      &work, otherwise);
}

void note_dropped_event();

// For recording an event, which is dropped if there is no side stack. The agent is told of that.
template <typename Work>
[[gnu::always_inline]] inline void record_on_side_stack(Work&& work) {
  if (!on_side_stack(std::forward<Work>(work), IfNoStack::kGiveUp)) note_dropped_event();
}

}  // namespace profpack::probe
#pragma GCC visibility pop
