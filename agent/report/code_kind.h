#pragma once

#include <cstdint>

#include "stacks.h"

namespace profpack {

// Whose code a function is, going by its module, file and name. This chooses colours and which
// frames to skip in a short path, and never changes a figure. web/types.d.ts has the same order.
enum class CodeKind : std::uint8_t { kProgram, kLibrary, kRuntime, kKernel, kMadeUp };

CodeKind kind_of(const Stacks::Function& function);

}  // namespace profpack
