// gperftools' stacks are bare addresses, which say neither their modules nor whether they are
// whole.
#pragma once

#include <span>

#include "collectors/in_target/probe/backtrace.h"

namespace profpack::probe::engine {

// Each notes the first frame of the calling thread. The first also lists the loaded modules, and
// the second records them in the region, so that their frames have names after the process's end.
void learn_main_root(const RegionGuard& guard);
void learn_thread_root(const RegionGuard& guard);

enum class Leaf : std::uint8_t { kReturnAddress, kInstruction };

// Signal-safe.
Backtrace adopt_stack(std::span<const std::uint64_t> addresses, Leaf leaf, FrameBuffer& buffer);

}  // namespace profpack::probe::engine
