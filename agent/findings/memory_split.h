#pragma once

#include <span>

#include "agent/capture/pipeline.h"
#include "collectors/system/memory_map.h"
#include "proto/manifest.pb.h"

namespace profpack {

// Where the resident memory of these processes is. The parts add up to the kernel's count, and
// whatever cannot be told is "unexplained".
manifest::Memory split_memory(std::span<const MemoryMap> maps, const Capture& capture);

}  // namespace profpack
