// The end of a file or of a unit's journal. Each throws Unavailable, and may hang.
#pragma once

#include <cstdint>
#include <string>

namespace profpack {

struct Tail {
  static constexpr std::size_t kMostBytes = std::size_t{1} << 20;

  std::string bytes;
  bool is_cut = false;  // if so, it may begin in the middle of a line
};

Tail tail_of_file(const std::string& path);
Tail tail_of_journal(const std::string& unit);

}  // namespace profpack
