#pragma once

#include <span>

#include "collectors/target/process_tree.h"
#include "collectors/threads/view_reader.h"

namespace profpack {

// What may be told of a process outside the target.
struct Disclosure {
  ProcessFilter may_see;
  bool with_name = true;
};

// Gives each thread that waits for a file lock the process that holds it, where that can be found.
// It reads nothing unless there is such a thread.
void find_file_lock_holders(const ProcessTree& tree, std::span<DumpedThread> threads,
                            const Disclosure& disclosure);

}  // namespace profpack
