#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "collectors/linux/process.h"

namespace profpack {

struct HostFacts {
  std::string kernel;
  std::string cpu;
  unsigned cpus = 0;
  std::uint64_t memory_bytes = 0;
  std::vector<std::pair<std::string, std::string>> more;  // load, free memory, settings
};

HostFacts host_facts();

// The target's own, which in a container is not the host's. Without a target, the agent's.
// Empty if there is none.
std::string distribution_of(const Process* target);

}  // namespace profpack
