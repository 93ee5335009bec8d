#pragma once

#include <span>

#include "manifest.pb.h"
#include "memory_map.h"
#include "pipeline.h"

namespace profpack {

// Where the resident memory of these processes is. The parts add up to the kernel's count, and
// whatever cannot be told is "unexplained".
manifest::Memory split_memory(std::span<const MemoryMap> maps, const Capture& capture);

}  // namespace profpack
