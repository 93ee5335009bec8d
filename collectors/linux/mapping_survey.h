// What a process's mappings are for, and how much of each kind is resident.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "collectors/linux/page_table.h"

namespace profpack {

enum class MappingKind : std::uint8_t {
  kArena,       // the break, and glibc's heaps for other threads: live blocks and slack
  kLargeBlock,  // one that glibc's malloc mapped by itself, and unmaps when it is freed
  kStack,
  kAnonymous,
  kProbe,
  kCode,
  kFile,
  kShared,
  kReserved,  // not writable, as guard pages are
};
inline constexpr std::size_t kMappingKinds = 9;

// Whether its resident pages are counted. For files and shared memory, the kernel's totals suffice.
inline bool is_measured(MappingKind kind) { return kind <= MappingKind::kProbe; }

// As far as its path and protection tell. Writable anonymous memory may hold several kinds.
MappingKind kind_of(const Mapping& mapping);

struct MappingSurvey {
  // Empty if the process may not be read, or not by `deadline`.
  static std::optional<MappingSurvey> of(const Process& process, std::span<const Mapping> mappings,
                                         PageTable::Pages counted, Clock::time_point deadline);

  struct Total {
    std::uint64_t mappings = 0;
    std::uint64_t mapped_bytes = 0;
    std::uint64_t resident_bytes = 0;  // only if is_measured()
  };

  std::array<Total, kMappingKinds> totals;
  bool is_estimate = false;

  [[nodiscard]] double resident(MappingKind kind) const {
    return static_cast<double>(totals.at(static_cast<std::size_t>(kind)).resident_bytes);
  }
};

}  // namespace profpack
