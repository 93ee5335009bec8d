// Timer ticks must not use the program's stacks, so a timed thread's alternate signal stack is its
// side stack. The kernel allows one per thread, so the probe emulates the program's: `sigaltstack`
// sets and reports a saved copy, and the frame of an SA_ONSTACK handler is moved to where the
// kernel would have put it. All of this is signal-safe.
#pragma once

#include <csignal>
#include <cstdint>
#include <optional>

#include "collectors/in_target/probe/side_stack.h"

namespace profpack::probe {

// Call at start-up, before the program has a handler, if any thread may get a signal stack.
void start_moving_signal_frames();

// Make a side stack the calling thread's signal stack, or undo that. Not from a side stack.
bool take_signal_stack();
void give_back_signal_stack();

// Emulates `sigaltstack`, returning 0 or an error number. Empty if the real call is needed, before
// which the thread must give back its side stack.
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

  // The handler and mask to give the kernel in place of the program's.
  [[nodiscard]] HandlerAndMask for_kernel(HandlerAndMask wanted, std::uint64_t flags) const;

  // Translates the kernel's previous handler and mask back to what the program had set.
  [[nodiscard]] HandlerAndMask for_program(HandlerAndMask previous) const;

 private:
  int signal_;
  HandlerAndMask before_;
};

}  // namespace profpack::probe
