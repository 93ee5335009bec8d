#pragma once

#include <memory>

#include "cpu_sampler.h"
#include "process_tree.h"
#include "thread_stop.h"

namespace profpack {

// Has the probes in the tree sample their own threads by CPU-clock timers, for as long as the
// sampler keeps asking. `expects_probe` is for a command that is held just before its exec.
std::unique_ptr<CpuSampler> start_timer_sampler(ProcessTree& tree, ThreadStopper& stopper,
                                                Duration period, bool expects_probe);

}  // namespace profpack
