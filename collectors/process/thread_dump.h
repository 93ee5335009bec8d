#pragma once

#include <optional>
#include <string>
#include <vector>

#include "obstacle.h"
#include "process_tree.h"
#include "stack.h"
#include "thread_stop.h"

namespace profpack {

struct DumpedThread {
  enum class Method : std::uint8_t { kNone, kProc, kPerf, kPtrace };

  ThreadLabel label;
  std::string state;
  std::string wait;  // the system call that it sleeps in, if any
  Stack stack{.root = StackRoot::kNoStack};
  Method method = Method::kNone;
  std::optional<Obstacle> why_no_stack;
};

// Every thread of the tree's live processes. A sleeping thread is read from /proc and is not woken.
// A running one gives a perf sample or, failing that, is stopped for the copy.
std::vector<DumpedThread> dump_threads(ProcessTree& tree, ThreadStopper& stopper);

}  // namespace profpack
