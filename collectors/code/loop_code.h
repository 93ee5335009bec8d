// What a tight loop's machine code says about whether it waits or works.
#pragma once

#include <cstdint>

#include "collectors/code/image.h"

namespace profpack {

struct LoopCode {
  bool pauses = false;  // it has the processor's hint that it is a spin
  // It changes what a sample does not show: vector registers, or a counter in memory.
  bool has_hidden_state = false;
};

// Of the innermost loop around the instruction at this link-time address.
LoopCode loop_code_at(const Image& image, std::uint64_t address);

}  // namespace profpack
