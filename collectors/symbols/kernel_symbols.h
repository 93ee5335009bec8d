#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace profpack {

// The kernel's functions, from a file like /proc/kallsyms. It has none if this user may not see
// their addresses.
class KernelSymbols {
 public:
  explicit KernelSymbols(const std::string& kallsyms = "/proc/kallsyms");

  // Empty if no function holds the address.
  [[nodiscard]] std::string name(std::uint64_t address) const;

 private:
  struct Symbol {
    std::uint64_t address;
    std::size_t name_at;  // 0 for what is not code
  };

  std::vector<Symbol> symbols_;
  std::string names_{'\0'};
};

}  // namespace profpack
