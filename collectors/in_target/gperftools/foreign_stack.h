// Converts gperftools' stacks: bare addresses, with no modules and no sign of being truncated.
#pragma once

#include <span>

#include "collectors/in_target/probe/backtrace.h"

namespace profpack::probe::engine {

// Each notes the calling thread's outermost frame, which marks a stack as complete. Together they
// also record the loaded modules in the region, so that frames have names after the process ends.
void learn_main_root(const RegionGuard& guard);
void learn_thread_root(const RegionGuard& guard);

enum class Leaf : std::uint8_t { kReturnAddress, kInstruction };

// Signal-safe.
Backtrace adopt_stack(std::span<const std::uint64_t> addresses, Leaf leaf, FrameBuffer& buffer);

}  // namespace profpack::probe::engine
