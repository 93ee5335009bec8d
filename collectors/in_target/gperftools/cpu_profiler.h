// gperftools' CPU profiler, driven by the probe's timers.
//
// Its own timer is one for the whole process, which favours some threads and wakes sleeping ones.
// Its per-thread timers have to be started by each thread, and never stop. So the probe's timers
// tick, and each tick goes to gperftools' handler, which unwinds and counts.
#pragma once

#include <csignal>
#include <optional>

#include "collectors/in_target/probe/probe_state.h"
#include "collectors/region/engine_layout.h"

namespace profpack::probe::engine {

// Lets one thread at a time into gperftools' profiler, whose handler would deadlock on its spin
// lock if the holder were waiting for the interrupted thread. So a tick only tries this lock. False
// if the holder seems to hang; only the first caller to find that out waits.
bool lock_profiler();
void unlock_profiler();

// At start-up: finds the program's libprofiler, or loads the distribution's.
void learn_profiler();

// kIdle, or why the profiler can never run.
region::ProfilerState resting_profiler_state();

// On the engine's thread: starts, flushes or stops the profiler. Empty if a thread hangs in it.
std::optional<region::ProfilerState> run_profiler(bool is_wanted);

// In the timers' handler. False if gperftools is not running, or cannot safely unwind from here.
bool take_tick(const RegionGuard& guard, siginfo_t* info, void* context, std::uint64_t periods);

// In a forked child: marks a running profile as the parent's, to be discarded and stopped.
void disown_profile();

// At exit: no more ticks, if a profile is still open. False if a thread hangs inside the profiler.
bool shut_profiler();

}  // namespace profpack::probe::engine
