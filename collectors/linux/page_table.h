#pragma once

#include <cstdint>

#include "collectors/linux/process.h"

namespace profpack {

struct Range {
  std::uint64_t start = 0;
  std::uint64_t end = 0;

  [[nodiscard]] std::uint64_t size() const { return end - start; }
};

// Which pages of a process are resident, from /proc/PID/pagemap.
//
// smaps would be simpler, but it holds the process's memory lock for the whole walk of a mapping,
// and every mmap in the target waits meanwhile. pagemap lets go of it after each 2 MiB.
class PageTable {
 public:
  explicit PageTable(const Process& process);

  explicit operator bool() const { return static_cast<bool>(file_); }

  // The kernel's page of zeros is present wherever untouched memory has been read, but takes no
  // room. kOwn leaves it out, along with the pages that are still shared after a fork.
  enum class Pages : std::uint8_t { kPresent, kOwn };

  // Exact up to kExactBytes; of a larger range, that much is read, evenly spread, and scaled up.
  static constexpr std::uint64_t kExactBytes = std::uint64_t{1} << 30;
  std::uint64_t resident_bytes(Range range, Pages which = Pages::kPresent);

  [[nodiscard]] bool has_estimated() const { return has_estimated_; }

 private:
  [[nodiscard]] std::uint64_t count_exactly(Range range, Pages which) const;

  UniqueFd file_;
  bool has_estimated_ = false;
};

}  // namespace profpack
