#pragma once

#include <memory>

#include "collectors/feed/cpu_sampler.h"
#include "collectors/linux/thread_stop.h"
#include "collectors/target/process_tree.h"

namespace profpack {

struct TimerSettings {
  Duration period;
  bool expects_probe;  // for a command that is held just before its exec
  // By the user. Otherwise they count only user time, and a process that has none falls back on
  // ptrace or the kernel's count.
  bool is_named = true;
  bool feeds_gperftools = false;  // the ticks go to its profiler
};

// Has the probes in the tree sample their own threads by CPU-clock timers, for as long as the
// sampler keeps asking.
std::unique_ptr<CpuSampler> start_timer_sampler(ProcessTree& tree, ThreadStopper& stopper,
                                                const TimerSettings& settings);

}  // namespace profpack
