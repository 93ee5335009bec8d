// The binary CPU profile that gperftools' ProfilerStart writes.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "agent/formats/read_limits.h"

namespace profpack {

struct LegacyCpu {
  struct Record {
    std::uint64_t count = 0;
    std::vector<std::uint64_t> addresses;  // the interrupted one, then return addresses
  };

  std::chrono::microseconds period{};
  std::vector<Record> records;  // a stack may recur
  std::string_view memory_map;  // points into the input
  bool is_whole = false;
};

// Of either word size and byte order. Empty if the bytes are in another format. Throws TooLarge.
std::optional<LegacyCpu> parse_legacy_cpu(std::string_view bytes, ProfileQuotas quotas = {});

}  // namespace profpack
