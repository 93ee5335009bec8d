#pragma once

#include <memory>

#include "cpu_sampler.h"
#include "process_tree.h"
#include "thread_stop.h"

namespace profpack {

struct TimerSettings {
  Duration period;
  bool expects_probe;             // for a command that is held just before its exec
  bool may_fall_back = false;     // on ptrace, for each process that cannot have timers
  bool feeds_gperftools = false;  // the ticks go to its profiler
};

// Has the probes in the tree sample their own threads by CPU-clock timers, for as long as the
// sampler keeps asking.
std::unique_ptr<CpuSampler> start_timer_sampler(ProcessTree& tree, ThreadStopper& stopper,
                                                const TimerSettings& settings);

// By `wish`, the probe knows the signal as its own, and keeps it from a program that waits for any.
bool signal_probe(pid_t pid, pid_t tid, int wish);

// Throws Unavailable if the probe would not answer its signal.
void check_signal_is_usable(const region::Header& header, const Process& process);

}  // namespace profpack
