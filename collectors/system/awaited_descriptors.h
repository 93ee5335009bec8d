#pragma once

#include <map>
#include <span>

#include "collectors/linux/descriptors.h"
#include "collectors/target/process_tree.h"
#include "collectors/threads/view_reader.h"

namespace profpack {

// The file or the socket that each thread of a dump sleeps on, by the thread's id. A thread that
// has run since is left out, for its descriptor may be another by now.
std::map<pid_t, Descriptor> awaited_descriptors(const ProcessTree& tree,
                                                std::span<const DumpedThread> dump);

}  // namespace profpack
