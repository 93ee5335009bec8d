#include "collectors/symbols/kernel_symbols.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <string_view>

#include "collectors/symbols/module_symbols.h"

namespace profpack {

KernelSymbols::KernelSymbols(const std::string& kallsyms) {
  std::ifstream file{kallsyms};
  for (std::string line; std::getline(file, line);) {
    std::uint64_t address = 0;
    const char* end = line.data() + line.size();
    const std::string_view rest{std::from_chars(line.data(), end, address, 16).ptr, end};
    if (address == 0 || rest.size() < 4) continue;
    const bool is_code = std::string_view{"tTwW"}.find(rest[1]) != std::string_view::npos;
    symbols_.push_back({address, is_code ? names_.size() : 0});
    if (is_code) names_.append(rest.substr(3, rest.find('\t') - 3)).push_back('\0');
  }
  // Only the symbols of modules, which come last, are out of order.
  const auto key = [](const Symbol& symbol) { return std::pair{symbol.address, symbol.name_at}; };
  const auto rest = std::ranges::is_sorted_until(symbols_, {}, key);
  std::ranges::sort(rest, symbols_.end(), {}, key);
  std::ranges::inplace_merge(symbols_, rest, {}, key);
}

std::string KernelSymbols::name(std::uint64_t address) const {
  // The list gives no sizes: a function ends at the next symbol, unless that is implausibly far.
  constexpr std::uint64_t kLargestFunction = std::uint64_t{64} * 1024;
  const auto after = std::ranges::upper_bound(symbols_, address, {}, &Symbol::address);
  if (after == symbols_.begin() || address - after[-1].address >= kLargestFunction) return {};
  return display_name(&names_[after[-1].name_at]);
}

}  // namespace profpack
