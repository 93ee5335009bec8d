#pragma once

#include <future>
#include <map>

#include "collectors/linux/distinct_memory.h"
#include "collectors/target/process_tree.h"

namespace profpack {

// A tree's resident memory at each poll, with a shared page counted once. Finding out what is
// shared costs too much for every poll, so between censuses it follows the kernel's counts.
class MemoryGauge {
 public:
  double read(const ProcessTree& tree);

 private:
  using Processes = std::vector<std::shared_ptr<const Process>>;

  struct Census {
    std::vector<DistinctMemory> processes;
    Duration cost{};
  };

  void renew_census(const Processes& processes);

  std::map<pid_t, double> inherited_;  // how much of each one's anonymous memory another has too
  double backed_ = 0;                  // the pages of files and shared memory, of them all
  std::future<Census> census_;
  Clock::time_point next_census_;
};

}  // namespace profpack
