#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

namespace profpack {

struct KernelNames {
  std::uint64_t text_start = 0;  // 0 if this user may not see kernel addresses
  std::map<std::uint64_t, std::string> by_address;
};

// Names these addresses in one pass over a file like /proc/kallsyms, keeping nothing else of it.
KernelNames name_kernel_addresses(const std::set<std::uint64_t>& addresses,
                                  const std::string& kallsyms = "/proc/kallsyms");

}  // namespace profpack
