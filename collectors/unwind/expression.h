#pragma once

#include <cstdint>
#include <optional>

#include "collectors/unwind/memory_view.h"
#include "collectors/unwind/registers.h"

namespace profpack::unwind {

// Evaluates the length-prefixed DWARF expression at `in`, with `cfa` pushed first if there is one.
// Knows the operators that linkage stubs, signal frames, realigned stacks and assembly libraries
// use. None of them branches, so evaluation always ends.
std::optional<std::uint64_t> evaluate(Cursor in, const Registers& registers,
                                      const MemoryView& stack, std::optional<std::uint64_t> cfa);

}  // namespace profpack::unwind
