#pragma once

#include <cstdint>

#include "agent/report/stacks.h"

namespace profpack {

// Whose code a function is, going by its module, file and name. This chooses colours and call
// sites, and never changes a total. web/types.d.ts has the same order.
enum class CodeKind : std::uint8_t { kProgram, kLibrary, kRuntime, kKernel, kMadeUp };

CodeKind kind_of(const Stacks::Function& function);

}  // namespace profpack
