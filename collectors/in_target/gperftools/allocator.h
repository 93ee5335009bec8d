// tcmalloc's heap sample, growth stacks and figures, copied into the region.
#pragma once

#include "collectors/in_target/probe/probe_state.h"
#include "collectors/region/engine_layout.h"

namespace profpack::probe::engine {

// Before the first allocation. A thread that finds sampling off does not look again for 16 MiB, and
// the main thread looks before tcmalloc has read its variable.
void turn_sampling_on(std::uint64_t rate);

// After tcmalloc's constructors.
void learn_allocator_calls();
region::AllocatorState allocator_state();

// On the engine's thread only. Each replaces the figures of its previous call.
void read_heap(const RegionGuard& guard, region::Engine& engine);
void read_growth(const RegionGuard& guard);

}  // namespace profpack::probe::engine
