#pragma once

#include <vector>

#include "collectors/link/probe_region.h"
#include "collectors/region/heap_layout.h"

namespace profpack {

inline constexpr std::size_t kMostLiveBlocks = 100'000;

// The sampled blocks that are live, the newest nodes first; of a longer list, only the start. Each
// lies within the address space. Throws Unavailable.
std::vector<region::LiveBlock> read_live_blocks(const ProbeRegion& region);

}  // namespace profpack
