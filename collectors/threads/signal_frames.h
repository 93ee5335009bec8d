// Unwinds a thread through its signal handlers, on whichever stacks they run, and reads from each
// handler's frame what the kernel saved of the signal.
#pragma once

#include "collectors/threads/crash.h"
#include "collectors/threads/standing_process.h"

namespace profpack {

struct Interruption {
  std::size_t depth;            // of the interrupted frame in the stack
  unwind::Registers registers;  // of that frame
  std::optional<Fault> fault;   // empty if it was a signal that is no crash, such as a timer's
};

struct InterruptedStack {
  Stack stack;
  std::vector<Interruption> interruptions;  // the latest first
};

// `last` is the signal that ends the process. It settles what a frame leaves open.
InterruptedStack unwind_through_signals(const StandingProcess& process, const AddressSpace& space,
                                        StackWalker& walker, pid_t tid, unwind::Registers registers,
                                        const Fault& last);

}  // namespace profpack
