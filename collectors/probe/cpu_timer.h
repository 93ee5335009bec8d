// CPU samples by per-thread CPU clocks, for hosts that refuse perf events.
//
// Timers exist only while an agent keeps renewing its request. A CPU clock advances only while its
// thread runs, so the timers never wake a sleeping one.
#pragma once

#include <csignal>

#include "permit.h"
#include "probe_state.h"

namespace profpack::probe {

inline constexpr std::uint64_t kSignalBit = std::uint64_t{1} << (region::kSignal - 1);

inline bool includes_probe_signal(const sigset_t* signals) {
  return !is_null(signals) && (signals->__val[0] & kSignalBit) != 0;
}

// Of the calling thread.
bool blocks_probe_signal(const Permit& permit);

// Until then, no thread has a timer or one of its signals.
inline bool timers_have_run() { return load(process.timer_period_ns) != 0; }

// From a timer of the probe's, or from an agent.
bool is_meant_for_probe(const siginfo_t& info);

// Handles region::kSignal: from a timer it takes a sample, from an agent it starts the timers.
void on_probe_signal(int signal, siginfo_t* info, void* context);

// Starts or stops the timers as the agent's request says. For a thread that needs no signal.
void follow_timer_request(const Visit& visit);

// For a new thread: gives it a timer if the others have one.
void join_running_timers(const Visit& visit, const Permit& permit);

void stop_own_timer(const Visit& visit, const Permit& permit);
void stop_all_timers(const Visit& visit, const Permit& permit);

}  // namespace profpack::probe
