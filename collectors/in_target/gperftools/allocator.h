// tcmalloc's heap sample, growth stacks and figures, copied into the region.
#pragma once

#include "collectors/in_target/probe/probe_state.h"
#include "collectors/region/engine_layout.h"

namespace profpack::probe::engine {

// A preloaded tcmalloc breaks a program that has another full copy of it, that has a sanitizer, or
// that calls jemalloc's own functions. `run` cannot foresee what a script will start, so such a
// program is started again without it, before any of its code has run.
// `preloads` is the value of LD_PRELOAD, inside `environment`; or null.
void restart_if_tcmalloc_clashes(char* preloads, char** argv, char** environment);

// Call before the first allocation. A thread that finds sampling off does not check again for 16
// MiB, and the main thread checks before tcmalloc has read its environment variable.
void turn_sampling_on(std::uint64_t rate);

// Finds tcmalloc's functions. Call after its constructors.
void learn_allocator_calls();
region::AllocatorState allocator_state();

// On the engine's thread only. Each replaces the figures of its previous call.
void read_heap(const RegionGuard& guard, region::Engine& engine);
void read_growth(const RegionGuard& guard);

}  // namespace profpack::probe::engine
