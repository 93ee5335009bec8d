#pragma once

#include <cstdint>
#include <functional>

#include "collectors/linux/process.h"
#include "collectors/unwind/memory_view.h"

namespace profpack {

// Which pages of a process are resident, from /proc/PID/pagemap.
//
// smaps would be simpler, but it holds the process's memory lock for the whole walk of a mapping,
// and every mmap in the target waits meanwhile. pagemap lets go of it after each 2 MiB.
class PageTable {
 public:
  explicit PageTable(const Process& process);

  explicit operator bool() const { return static_cast<bool>(file_); }

  // The shared zero page counts as present wherever untouched memory was read, but uses no memory.
  // kOwn leaves it out, along with pages that are still shared after a fork.
  enum class Pages : std::uint8_t { kPresent, kOwn };

  // Exact up to kExactBytes. A larger range is estimated from evenly spread samples of that total.
  static constexpr std::uint64_t kExactBytes = std::uint64_t{1} << 30;
  std::uint64_t resident_bytes(unwind::AddressRange range, Pages which = Pages::kPresent);

  struct Page {
    std::uint64_t address;
    std::uint64_t frame;  // the physical page; 0 without CAP_SYS_ADMIN
    bool is_anonymous;
    bool is_exclusive;  // mapped nowhere else
  };
  void for_each_present(unwind::AddressRange range,
                        const std::function<void(const Page&)>& visit) const;

  [[nodiscard]] bool has_estimated() const { return has_estimated_; }

 private:
  [[nodiscard]] std::uint64_t count_exactly(unwind::AddressRange range, Pages which) const;

  UniqueFd file_;
  bool has_estimated_ = false;
};

}  // namespace profpack
