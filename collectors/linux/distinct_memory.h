// The resident memory of several processes, with a page that they share counted once.
//
// It reads pagemap, and so holds nobody up. A page of a file or of shared memory is known by its
// inode and offset, and one that a fork left shared by its address. Neither needs privilege.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "collectors/linux/memory_counts.h"

namespace profpack {

struct DistinctMemory {
  std::shared_ptr<const Process> process;
  MemoryCounts counts;
  Resident added;  // what no process before it has too
  // If its pages could not be read, `added` has all of its anonymous memory, and of the rest only
  // what exceeds that of the processes before it.
  bool is_guess = false;
};

// In the given order, without those that have ended. No page is read after `deadline`.
std::vector<DistinctMemory> distinct_memory(
    std::span<const std::shared_ptr<const Process>> processes, Clock::time_point deadline);

}  // namespace profpack
