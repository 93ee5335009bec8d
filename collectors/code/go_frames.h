#pragma once

#include <cstdint>
#include <optional>

#include "collectors/unwind/memory_view.h"
#include "collectors/unwind/row.h"

namespace profpack {

// Go writes no .eh_frame, but every Go program, even a stripped one, has a table of its functions
// with the depth of the stack at each instruction. `table` is .gopclntab, from Go 1.18 on.
std::optional<unwind::Row> find_go_row(const unwind::MemoryView& table, std::uint64_t pc);

}  // namespace profpack
