// The ways of sampling CPU time, among which cpu_source.cc chooses. Each throws Unavailable if the
// host or the target rules it out.
#pragma once

#include "collectors/feed/sources.h"
#include "collectors/linux/thread_stop.h"
#include "collectors/target/process_tree.h"

namespace profpack {

struct Sampling {
  ProcessTree& tree;
  ThreadStopper& stopper;
  const CpuSettings& settings;
};
using MemberFilter = std::function<bool(Member&)>;

// Every thread, also those born later. The target is neither stopped nor signalled.
std::unique_ptr<Source> start_perf_sampler(const Sampling& sampling, bool with_kernel);

// perf events without the kernel, or the probes' timers once those are cheaper.
std::unique_ptr<Source> start_user_sampler(const Sampling& sampling);

// The probes sample their own threads, or hand the ticks to gperftools' profiler.
std::unique_ptr<Source> start_timer_sampler(const Sampling& sampling);
std::unique_ptr<Source> start_gperftools_sampler(const Sampling& sampling);

// Timers where there is a probe, and one of the next two for the other processes.
std::unique_ptr<Source> start_mixed_sampler(const Sampling& sampling);

// Stops running threads, one at a time, for a copy of their stacks. A sample stands for the CPU
// time that its thread has used since the last one. Without `wanted`, it covers the whole tree.
std::unique_ptr<Source> start_ptrace_sampler(const Sampling& sampling, MemberFilter wanted = {});

// The kernel's count of each thread's CPU time, as samples that have no stack.
std::unique_ptr<Source> start_thread_time_sampler(ProcessTree& tree, MemberFilter wanted = {});

}  // namespace profpack
