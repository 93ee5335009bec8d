// The gate lets one thread at a time into gperftools' CPU profiler.
//
// The profiler's handler waits for a spin lock, whose holder may allocate or take the loader's
// lock. If the interrupted thread holds one of those, both hang. A handler only tries the gate.
#pragma once

#pragma GCC visibility push(hidden)
namespace profpack::probe::engine {

// Signal-safe.
bool try_gate();
void leave_gate();

// False if whoever is inside seems to hang. Only the first to find that out waits for it.
bool enter_gate();

}  // namespace profpack::probe::engine
#pragma GCC visibility pop
