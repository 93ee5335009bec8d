// Where each process of a tree has its memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "collectors/linux/free_chunks.h"
#include "collectors/linux/mapping_survey.h"
#include "collectors/linux/memory_counts.h"
#include "collectors/target/process_tree.h"

namespace profpack {

struct MemoryMap {
  static constexpr std::uint64_t kLeastSlack = 32 << 20;  // that is worth looking for

  struct LoadedModule {
    std::uint64_t start;
    std::string path;
    std::string build_id;
  };

  ProcessLabel label;
  bool is_fork = false;  // with no exec since, so that it began with its parent's heap
  MemoryCounts counts;
  Resident added;  // as in DistinctMemory, with the next
  bool is_guess = false;

  // Of a fork below the root, it leaves out the pages that are still shared.
  std::optional<MappingSurvey> survey;
  double resident_share_of_live_heap = 1;    // by the probe's sampled blocks
  std::string other_allocator;               // such as "jemalloc", if one is loaded as a library
  std::uint64_t bytes_around_live_heap = 0;  // resident in the mappings that hold its blocks
  std::optional<FreeChunks> free_chunks;     // of glibc's malloc
  std::vector<LoadedModule> modules;
};

// One for each live process, the root first. What is not done by `deadline` stays unexamined.
std::vector<MemoryMap> memory_maps(const ProcessTree& tree, Clock::time_point deadline);

}  // namespace profpack
