// What /proc says of a process without touching its memory.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "collectors/linux/descriptors.h"
#include "collectors/target/process_tree.h"

namespace profpack {

struct ProcessFacts {
  ProcessLabel label;
  uid_t user = 0;
  std::optional<std::string> executable;
  std::chrono::system_clock::time_point started;
  std::uint64_t threads = 0;
  std::uint64_t resident_bytes = 0;
  std::optional<std::uint64_t> descriptors;
  DescriptorKinds descriptor_kinds;
  // The files of these names; empty if they may not be read.
  std::string status;
  std::string limits;
  std::string io;
};

// Of the live processes. Past `deadline`, descriptors are no longer told apart.
std::vector<ProcessFacts> process_facts(const ProcessTree& tree, Clock::time_point deadline);

}  // namespace profpack
