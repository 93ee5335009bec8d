// A process's descriptors, by number and by kind. Their paths and peers go no further than here.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "collectors/linux/process.h"

namespace profpack {

// Empty if they may not be listed.
std::optional<std::uint64_t> count_descriptors(const Process& process);

struct DescriptorKinds {
  static constexpr std::size_t kMostExamined = 10'000;

  std::map<std::string, std::uint64_t> counts;
  bool is_estimate = false;  // scaled up from kMostExamined, evenly spread
};

DescriptorKinds descriptor_kinds(const Process& process);

}  // namespace profpack
