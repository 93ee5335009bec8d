// CPU samples by per-thread timers, for hosts that refuse perf events.
//
// A signal from outside can strike inside a system call and cut it short. A timer on a thread's
// user time expires only while that thread runs its own code. So each thread has a doorbell: such a
// timer, at whose ticks it looks whether an agent wants anything. If one does,
// every thread gets a second timer, a sampler, for as long as the agent renews its request.
#pragma once

#include <csignal>

#include "collectors/in_target/probe/system_calls.h"

namespace profpack::probe {

inline constexpr CallSet kCallsOfTimers =
    set_of({SYS_getpid, SYS_gettid, SYS_rt_sigaction, SYS_rt_sigreturn, SYS_sigaltstack,
            SYS_timer_create, SYS_timer_delete, SYS_timer_settime});

// Call once, at start-up. False if the process can have none.
bool turn_timers_on();

// For good, and in children too.
void turn_timers_off(const Permit& permit);

// For the calling thread, which must not be on a side stack.
void begin_thread_timers();
void end_thread_timers();

// For a signal that region::is_for_probe.
void on_timer_signal(siginfo_t& info, void* context);

// Gives another profiler the first chance at each sampler tick. It returns true if it took the
// tick.
using TickConsumer = bool(const RegionGuard& guard, siginfo_t* info, void* context,
                          std::uint64_t periods);
void offer_ticks_to(TickConsumer* consumer);

// Starts or stops the samplers as the agent's request says.
void follow_timer_request(const RegionGuard& guard);

}  // namespace profpack::probe
