// A scene asks its own probe for CPU samples, just as an agent would. It then knows that they are
// being taken at the moment that matters. Without a probe, none of this has any effect.
#pragma once

#include <thread>

#include "collectors/region/region_layout.h"

profpack::region::Header* own_region();

// For every thread, at the highest rate.
enum class Clock : bool { kAllTime, kUserTime };
void start_timers(Clock clock = Clock::kAllTime);

// Uses CPU time until the timers have taken some more samples.
void await_samples();

void ask_for_stack(pid_t tid);

// Asks every thread for its stack, far more often than the kernel's tick lets a timer. Unlike a
// timer it cuts sleeps short.
std::jthread signal_storm();
