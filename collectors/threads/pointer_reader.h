#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "collectors/view/process_view.h"

namespace profpack {

// Follows what may be pointers in a process. Whatever cannot be read is zero, so that a chain of
// reads needs a check only at its end. It keeps off devices, where a read may have effects.
class PointerReader {
 public:
  PointerReader(const Memory& memory, std::span<const Mapping> mappings)
      : memory_(memory), mappings_(mappings) {}

  template <typename T>
  [[nodiscard]] std::vector<T> array(std::uint64_t address, std::size_t count) const {
    std::vector<T> values(count);
    if (is_safe(address)) memory_.read(address, std::as_writable_bytes(std::span{values}));
    return values;
  }

  [[nodiscard]] std::uint64_t word(std::uint64_t address) const {
    return array<std::uint64_t>(address, 1)[0];
  }

  // A waiter's last few frames, where the address of its lock was saved.
  [[nodiscard]] std::vector<std::uint64_t> top_of_stack(const BlockedAt& blocked) const {
    constexpr std::size_t kWords = 128;
    return array<std::uint64_t>(blocked.sp, kWords);
  }

 private:
  [[nodiscard]] bool is_safe(std::uint64_t address) const {
    const auto after = std::ranges::upper_bound(mappings_, address, {}, &Mapping::start);
    if (after == mappings_.begin() || address >= after[-1].end) return false;
    return !after[-1].path.starts_with("/dev/") && !after[-1].path.starts_with("/sys/") &&
           !after[-1].path.starts_with("anon_inode:");
  }

  const Memory& memory_;
  std::span<const Mapping> mappings_;
};

}  // namespace profpack
