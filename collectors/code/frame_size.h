// /proc gives a sleeping thread's stack pointer but not its frame pointer, which the unwind rules
// of many functions need. The frame's size can still be derived from the function's instructions.
// Searching the stack for a likely return address instead would often find a stale one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace profpack {

// How far the caller's stack pointer is above the function's, at the instruction that holds
// `offset`. Empty unless every path there agrees, so never after an `alloca` or a realignment.
// Only x86-64 code is followed. On aarch64 few frames but those with an `alloca` need it.
std::optional<std::int64_t> frame_size_at(std::span<const std::byte> function, std::size_t offset);

// Whether these bytes end with a call instruction, as those before a return address do.
bool ends_with_call(std::span<const std::byte> code);

}  // namespace profpack
