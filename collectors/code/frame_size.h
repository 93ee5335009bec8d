// The sizes of stack frames, for functions whose unwind tables are missing or not enough.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "collectors/unwind/row.h"

namespace profpack {

// /proc gives a sleeping thread's stack pointer but not its frame pointer, which the unwind rules
// of many functions need. The frame's size can still be derived from the function's instructions.
// Searching the stack for a likely return address instead would often find a stale one.
//
// How far the caller's stack pointer is above the function's, at the instruction that holds
// `offset`. Empty unless every path there agrees, so never after an `alloca`. A frame that aligns
// itself has several possible sizes. Only x86-64 code is followed. On aarch64 few frames but those
// with an `alloca` need it.
std::vector<std::int64_t> frame_sizes_at(std::span<const std::byte> function, std::size_t offset);

// Whether these bytes end with a call instruction, as those before a return address do.
bool ends_with_call(std::span<const std::byte> code);

class GoTable;

// Go writes no .eh_frame.
std::optional<unwind::Row> find_go_row(const GoTable& table, std::uint64_t pc);

}  // namespace profpack
