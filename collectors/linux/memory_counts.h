#pragma once

#include <cstdint>
#include <optional>

#include "collectors/linux/process.h"

namespace profpack {

// The three kinds of resident memory that the kernel tells apart, in bytes.
struct Resident {
  std::uint64_t anonymous = 0;
  std::uint64_t files = 0;
  std::uint64_t shared = 0;  // shared memory, and files in tmpfs

  [[nodiscard]] std::uint64_t total() const { return anonymous + files + shared; }
};

// The kernel's running counts for one process. Reading them never makes it wait.
struct MemoryCounts {
  // Empty if the process has ended.
  static std::optional<MemoryCounts> of(const Process& process);

  Resident resident;
  std::uint64_t swapped_bytes = 0;
  std::uint64_t data_bytes = 0;  // mapped private and writable, touched or not
  std::uint64_t threads = 0;
  std::uint64_t hugetlb_bytes = 0;  // not among `resident`
};

}  // namespace profpack
