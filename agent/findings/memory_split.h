#pragma once

#include <span>

#include "collectors/profiles/outcome.h"
#include "collectors/system/memory_map.h"
#include "proto/manifest.pb.h"

namespace profpack {

// Where the resident memory of these processes is. The parts add up to the kernel's count, and
// whatever cannot be told is "unexplained".
manifest::Memory split_memory(std::span<const MemoryMap> maps, std::span<const Outcome> outcomes);

}  // namespace profpack
