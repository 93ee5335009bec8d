#pragma once

#include <span>

#include "collectors/base/obstacle.h"
#include "collectors/linux/thread_stop.h"
#include "collectors/target/process_tree.h"
#include "collectors/threads/view_reader.h"

namespace profpack {

// A ViewReader for a member of a tree, which can also read a running thread by stopping it.
class ThreadReader : public ViewReader {
 public:
  ThreadReader(ProcessTree::LiveMember live, StackWalker& walker);

  [[nodiscard]] const Process& process() const { return *live_.process; }
  [[nodiscard]] const ProcessTree::LiveMember& live() const { return live_; }
  [[nodiscard]] Member& member() const { return *live_.member; }

  StopOutcome read_by_stopping(DumpedThread& thread, ThreadStopper& stopper);

  // Unwinds during the stop, for a caller that must decide before the thread runs on.
  Stack stack_of(const StoppedThread& stopped);

 private:
  ProcessTree::LiveMember live_;
};

struct RunningThread {
  ThreadReader* reader;
  DumpedThread* thread;
};

// Gets each thread's stack from a perf sample, from the probe, or from /proc if it falls asleep. As
// a last resort it stops the thread, if that is allowed.
void read_running_threads(std::span<const RunningThread> threads, ThreadStopper& stopper,
                          Duration budget);

Obstacle explain(StopOutcome outcome);

}  // namespace profpack
