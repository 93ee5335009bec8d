// CPU samples by per-thread timers, for hosts that refuse perf events.
//
// A signal from outside can arrive inside a system call and cut it short. A timer on a thread's
// user time expires only while that thread runs its own code. So each thread has such a timer, the
// poller, at whose ticks it checks for an agent's request. While an agent renews one, every thread
// has a second timer, the sampler.
#pragma once

#include <csignal>

#include "collectors/in_target/probe/system_calls.h"

namespace profpack::probe {

inline constexpr CallSet kCallsOfTimers =
    set_of({SYS_getpid, SYS_gettid, SYS_rt_sigaction, SYS_rt_sigreturn, SYS_sigaltstack,
            SYS_timer_create, SYS_timer_delete, SYS_timer_settime});

// Call once, at start-up. False if the process cannot have timers.
bool turn_timers_on();

// Permanent, and inherited by children.
void turn_timers_off(const Permit& permit);

// For the calling thread, which must not be on a side stack.
void begin_thread_timers();
void end_thread_timers();

// Handles a signal for which region::is_for_probe is true.
void on_timer_signal(siginfo_t& info, void* context);

// Gives another profiler the first chance at each sampler tick. It returns true if it took the
// tick.
using TickConsumer = bool(const RegionGuard& guard, siginfo_t* info, void* context,
                          std::uint64_t periods);
void offer_ticks_to(TickConsumer* consumer);

// Starts or stops the samplers as the agent's request says.
void follow_timer_request(const RegionGuard& guard);

}  // namespace profpack::probe
