#pragma once

#include <map>
#include <vector>

#include "agent/schedule/trigger.h"
#include "collectors/target/process_tree.h"

namespace profpack {

// Reads what these triggers look at, and no more. Nothing that it reads makes the target wait.
class GaugeReader {
 public:
  explicit GaugeReader(const std::vector<Trigger>& triggers);

  Gauges read(const ProcessTree& tree, std::optional<std::uint64_t> memory_limit);

 private:
  void update_cpu(std::map<pid_t, Duration> times);

  bool wants_any_;
  bool wants_descriptors_;
  std::map<pid_t, Duration> cpu_times_;
  Clock::time_point cpu_read_at_;
  std::optional<double> cpu_percent_;
};

}  // namespace profpack
