// CPU samples by per-thread CPU clocks, for hosts that refuse perf events.
//
// Timers exist only while an agent keeps renewing its request. A CPU clock advances only while its
// thread runs, so the timers never wake a sleeping one.
#pragma once

#include <csignal>

#include "probe_state.h"

namespace profpack::probe {

// Handles region::kSignal: from a timer it takes a sample, from an agent it starts the timers.
void on_probe_signal(int signal, siginfo_t* info, void* context);

// Starts or stops the timers as the agent's request says. For a thread that needs no signal.
void follow_timer_request(const Visit& visit);

// For a new thread: gives it a timer if the others have one.
void join_running_timers(const Visit& visit);

void stop_own_timer(const Visit& visit);
void stop_all_timers(const Visit& visit);

}  // namespace profpack::probe
