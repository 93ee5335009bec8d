#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "collectors/linux/process.h"

namespace profpack {

// The memory that glibc's malloc keeps for reuse, from its own lists. It is a lower bound: the
// smallest chunks may wait in other lists, and the program changes the lists as they are read.
struct FreeChunks {
  // Empty unless malloc's state is found, with a layout that checks out. Nothing is stopped.
  static std::optional<FreeChunks> of(const Process& process, std::span<const Mapping> mappings,
                                      Clock::time_point deadline);

  std::uint64_t resident_bytes = 0;
  std::uint64_t in_whole_pages = 0;   // of those; malloc_trim would release them
  std::uint64_t in_other_arenas = 0;  // of those; not the main thread's
  std::uint64_t arenas = 0;
};

}  // namespace profpack
