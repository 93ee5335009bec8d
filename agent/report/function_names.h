#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "agent/report/stacks.h"

namespace profpack {

// Whose code a function is, going by its module, file and name. This chooses colours and call
// sites, and never changes a total. web/types.d.ts has the same order.
enum class CodeKind : std::uint8_t { kProgram, kLibrary, kRuntime, kKernel, kMadeUp };

CodeKind kind_of(const Stacks::Function& function);

// A function's name as it fits beside others. A long one has "<>" for its template arguments, or
// loses the folders of its Go package.
std::string short_name(std::string_view name);

}  // namespace profpack
