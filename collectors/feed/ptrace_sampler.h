#pragma once

#include <functional>
#include <memory>

#include "collectors/feed/cpu_sampler.h"
#include "collectors/linux/thread_stop.h"
#include "collectors/target/process_tree.h"

namespace profpack {

// The last resort: stops running threads, one at a time, for a copy of their stacks. A sample
// stands for the CPU time that its thread has used since the last one. Without `wanted`, it samples
// the whole tree, and throws Unavailable if it may not stop the root.
std::unique_ptr<CpuSampler> start_ptrace_sampler(ProcessTree& tree, ThreadStopper& stopper,
                                                 Duration period,
                                                 std::function<bool(Member&)> wanted = {});

}  // namespace profpack
