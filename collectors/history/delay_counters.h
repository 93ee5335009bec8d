#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "collectors/linux/cgroup.h"

namespace profpack {

// How long a cgroup's quota held its tasks back, and how long some of them lacked each resource.
// One is empty where the kernel does not count it.
inline constexpr std::array<std::string_view, 4> kDelayNames{"throttled", "cpu_pressure",
                                                             "memory_pressure", "io_pressure"};
using Delays = std::array<std::optional<Duration>, kDelayNames.size()>;

// Finds a process's cgroups once, so that each reading is cheap.
class DelayCounters {
 public:
  explicit DelayCounters(const Process& process);

  // Since the cgroup was made.
  [[nodiscard]] Delays read() const;

 private:
  std::vector<Cgroup> with_quota_;
  std::optional<Cgroup> with_pressure_;
};

}  // namespace profpack
