#include "kernel_symbols.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <string_view>
#include <vector>

#include "demangle.h"

namespace profpack {
namespace {

// The list gives no sizes: a function ends at the next symbol, unless that is implausibly far.
constexpr std::uint64_t kLargestFunction = std::uint64_t{64} * 1024;

struct Symbol {
  std::uint64_t address = 0;
  bool is_code = false;
  std::string name;
};

}  // namespace

KernelNames name_kernel_addresses(const std::set<std::uint64_t>& addresses,
                                  const std::string& kallsyms) {
  KernelNames names;
  if (addresses.empty()) return names;

  // For each address, the highest symbol between it and the address before. Modules are unsorted.
  const std::vector<std::uint64_t> wanted{addresses.begin(), addresses.end()};
  std::vector<Symbol> nearest(wanted.size());
  std::ifstream file{kallsyms};
  for (std::string line; std::getline(file, line);) {
    std::uint64_t address = 0;
    const char* end = line.data() + line.size();
    const std::string_view rest{std::from_chars(line.data(), end, address, 16).ptr, end};
    if (address == 0 || rest.size() < 4) continue;
    const std::string_view name = rest.substr(3, rest.find('\t') - 3);
    if (name == "_stext") names.text_start = address;
    const std::size_t index = std::ranges::lower_bound(wanted, address) - wanted.begin();
    if (index == wanted.size() || address < nearest[index].address) continue;
    nearest[index] = {address, std::string_view{"tTwW"}.find(rest[1]) != std::string_view::npos,
                      std::string{name}};
  }

  const Symbol* symbol = &nearest.front();
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    if (nearest[index].address != 0) symbol = &nearest[index];
    if (symbol->is_code && wanted[index] - symbol->address < kLargestFunction) {
      names.by_address[wanted[index]] = display_name(symbol->name);
    }
  }
  return names;
}

}  // namespace profpack
