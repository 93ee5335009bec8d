// What a process's mappings are for, and how much of each kind is resident.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "collectors/target/process_tree.h"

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

struct MemoryMap {
  struct Total {
    std::uint64_t mappings = 0;
    std::uint64_t mapped_bytes = 0;
    std::uint64_t resident_bytes = 0;  // only if is_measured()
  };
  struct LoadedModule {
    std::uint64_t start;
    std::string path;
    std::string build_id;
  };

  ProcessLabel label;
  bool is_fork = false;  // with no exec since, so that it began with its parent's heap

  // The kernel's own counts, which add up to the resident size.
  std::uint64_t anonymous_bytes = 0;
  std::uint64_t file_bytes = 0;
  std::uint64_t shared_bytes = 0;
  std::uint64_t swapped_bytes = 0;

  bool is_examined = false;  // without this, all that follows is empty
  bool is_estimate = false;
  std::array<Total, kMappingKinds> totals;
  std::string other_allocator;  // such as "jemalloc", if one is loaded as a library
  std::vector<LoadedModule> modules;

  [[nodiscard]] Total& operator[](MappingKind kind) {
    return totals.at(static_cast<std::size_t>(kind));
  }
  [[nodiscard]] const Total& operator[](MappingKind kind) const {
    return totals.at(static_cast<std::size_t>(kind));
  }
};

// One for each live process, the root first. What is not done by `deadline` stays unexamined.
std::vector<MemoryMap> memory_maps(const ProcessTree& tree, Clock::time_point deadline);

}  // namespace profpack
