// Structs that start with their size, from a program built against an older or a newer header.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "agent/library/status.h"

namespace profpack::library {

// Copies `given` over the defaults in `known`. Fields that a newer header added must be zero: an
// option that this library does not know is refused, not ignored.
template <typename Struct>
Status read_sized(const Struct* given, std::uint64_t known_flags, Struct& known) {
  // Every member of the first release is required. One that is added later goes after `flags`.
  constexpr std::size_t kFirstSize = offsetof(Struct, flags) + sizeof known.flags;
  constexpr std::size_t kLargestSize = 4096;
  if (given == nullptr) return PROFPACK_OK;
  if (given->size < kFirstSize || given->size > kLargestSize) {
    return fail(PROFPACK_BAD_INPUT, "the options' size is wrong; fill them from their _INIT macro");
  }
  const std::size_t shared = std::min(given->size, sizeof known);
  const auto* bytes = reinterpret_cast<const char*>(given);
  if ((given->flags & ~known_flags) != 0 ||
      std::any_of(bytes + shared, bytes + given->size, [](char byte) { return byte != 0; })) {
    return fail(PROFPACK_BAD_INPUT, "an option is unknown to libprofpack %s; install a newer one",
                profpack_version());
  }
  std::memcpy(&known, given, shared);
  return PROFPACK_OK;
}

}  // namespace profpack::library
