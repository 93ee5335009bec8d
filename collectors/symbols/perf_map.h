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

  // For a run-time address. Empty unless a listed range holds it. The map has no times, so the name
  // of a function that took another's place says that the address may mean the earlier one.
  [[nodiscard]] std::string name(std::uint64_t address) const;

 private:
  struct Function {
    std::uint64_t end;
    std::string name;  // empty for what is left of a function that was partly replaced
    bool has_predecessor = false;
  };

  void add(std::uint64_t start, Function function);

  std::map<std::uint64_t, Function> functions_;  // by start; none overlap
};

}  // namespace profpack
