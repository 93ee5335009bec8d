#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace profpack {

// The names that a JIT compiler lists in perf-<pid>.map: a start, a size and a name on each line.
class PerfMap {
 public:
  explicit PerfMap(std::string_view text);

  // For a run-time address. Empty unless a listed range holds it.
  [[nodiscard]] std::string_view name(std::uint64_t address) const;

 private:
  struct Function {
    std::uint64_t end;
    std::string name;
  };
  std::map<std::uint64_t, Function> functions_;  // by start; none overlap
};

}  // namespace profpack
