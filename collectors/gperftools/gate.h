// The gate lets one thread at a time into gperftools' CPU profiler.
//
// The profiler's handler waits for a spin lock, whose holder may allocate or take the loader's
// lock. If the interrupted thread holds one of those, both hang. A handler only tries the gate.
#pragma once

#include <ctime>

#include "hook.h"
#include "probe_state.h"

#pragma GCC visibility push(hidden)
namespace profpack::probe::engine {

// Signal-safe.
bool try_gate();
void leave_gate();

// False if whoever is inside seems to hang. Only the first to find that out waits for it.
bool enter_gate();

// The program waits for the engine at a fork and at its exit, but never for longer than this.
bool wait_briefly(auto holds) {
  constexpr std::uint64_t kPatienceNs = 2'000'000'000;
  constexpr timespec kPause{0, 50'000};
  if (holds()) return true;
  const Visit keeps_errno;
  for (const std::uint64_t start = monotonic_ns(); monotonic_ns() - start < kPatienceNs;) {
    system_call(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &kPause, nullptr);
    if (holds()) return true;
  }
  return false;
}

}  // namespace profpack::probe::engine
#pragma GCC visibility pop
