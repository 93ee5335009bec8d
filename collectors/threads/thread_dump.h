// collectors/threads: each thread's stack, what it waits for, who holds that lock, and deadlocks.
#pragma once

#include <vector>

#include "collectors/target/process_tree.h"
#include "collectors/threads/thread_reader.h"

namespace profpack {

// Every thread of the tree's live processes. A sleeping thread is read from /proc and is not woken.
// With `may_signal`, the probe is asked by a signal for the stacks that could not be had otherwise.
std::vector<DumpedThread> dump_threads(ProcessTree& tree, ThreadStopper& stopper, bool may_signal);

}  // namespace profpack
