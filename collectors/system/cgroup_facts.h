// The limits of a process's cgroup and of those above it, and how near it is to each.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "collectors/linux/cgroup.h"

namespace profpack {

struct Use {
  std::uint64_t used = 0;
  std::uint64_t limit = 0;

  [[nodiscard]] double share() const {
    return limit == 0 ? 1 : static_cast<double>(used) / static_cast<double>(limit);
  }
};

// Counters since the cgroup was made.
struct Throttling {
  double quota_cores = 0;
  std::uint64_t periods = 0;
  std::uint64_t throttled_periods = 0;
  Duration throttled{};
};

// Empty if that level has no CPU quota.
std::optional<Throttling> throttling_in(const Cgroup& level);

// One for each level that has a CPU quota, the process's own first.
std::vector<Throttling> throttling_of(const Process& process);

// Each Use is that of the level which is nearest to its limit.
struct CgroupFacts {
  int version = 0;                              // 0 if no cgroup can be seen
  std::optional<Use> memory;                    // without the caches that the kernel can drop
  std::optional<std::uint64_t> memory_charged;  // with them, in the process's own cgroup
  std::optional<std::uint64_t> oom_kills;
  std::optional<Use> tasks;
  bool is_frozen = false;
  std::vector<Throttling> throttling;
  std::vector<std::pair<std::string, std::string>> pressure;  // the kernel's text, by resource
};

CgroupFacts cgroup_facts(const Process& process);

}  // namespace profpack
