#pragma once

#include <memory>

#include "cpu_sampler.h"
#include "process_tree.h"
#include "thread_stop.h"

namespace profpack {

struct TimerSettings {
  Duration period;
  bool expects_probe;             // for a command that is held just before its exec
  bool may_fall_back = false;     // on ptrace or the kernel's count, where there are no timers
  bool feeds_gperftools = false;  // the ticks go to its profiler
};

// Has the probes in the tree sample their own threads by CPU-clock timers, for as long as the
// sampler keeps asking.
std::unique_ptr<CpuSampler> start_timer_sampler(ProcessTree& tree, ThreadStopper& stopper,
                                                const TimerSettings& settings);

}  // namespace profpack
