// A tick of the timers must take none of a stack that is the program's, so a timed thread's
// alternate signal stack is its side stack. The kernel knows only one for each thread, and the
// probe keeps the program's own in its place: `sigaltstack` sets and reports that, and the frame of
// a handler that asks for an alternate stack is moved to where the kernel would have put it.
// All of this is signal-safe.
#pragma once

#include <csignal>
#include <cstdint>
#include <optional>

#include "collectors/in_target/probe/side_stack.h"

namespace profpack::probe {

// Call at start-up, before the program has a handler, if any thread may come to have timers.
void start_moving_signal_frames();

// For the calling thread, which must not be on a side stack. The first is false if it failed.
bool take_signal_stack();
void give_back_signal_stack();

// What `sigaltstack` would return, as 0 or an error number. Nothing where the kernel must answer:
// if the thread still has a side stack then, give that back first.
std::optional<int> imitate_sigaltstack(const stack_t* stack, stack_t* previous);

bool is_on_program_signal_stack();

struct HandlerAndMask {
  void* handler;
  std::uint64_t mask;
};

// One call that sets or asks for a signal's action.
class ActionChange {
 public:
  explicit ActionChange(int signal);

  // What to give the kernel in place of the program's.
  [[nodiscard]] HandlerAndMask for_kernel(HandlerAndMask wanted, std::uint64_t flags) const;

  // The program's, for what the kernel had before this call.
  [[nodiscard]] HandlerAndMask for_program(HandlerAndMask previous) const;

 private:
  int signal_;
  HandlerAndMask before_;
};

}  // namespace profpack::probe
