#include "collectors/symbols/perf_map.h"

#include <charconv>

namespace profpack {
namespace {

std::uint64_t take_hex(std::string_view& line) {
  if (line.starts_with("0x")) line.remove_prefix(2);
  std::uint64_t number = 0;
  line = {std::from_chars(line.begin(), line.end(), number, 16).ptr, line.end()};
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  return number;
}

}  // namespace

// A later line replaces earlier ones that it overlaps. An unterminated one is still being written.
PerfMap::PerfMap(std::string_view text) {
  for (std::size_t length = 0; (length = text.find('\n')) != std::string_view::npos;
       text.remove_prefix(length + 1)) {
    std::string_view line = text.substr(0, length);
    const std::uint64_t start = take_hex(line);
    const std::uint64_t end = start + take_hex(line);
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (end <= start || line.empty()) continue;
    auto first = functions_.lower_bound(start);
    if (first != functions_.begin() && std::prev(first)->second.end > start) --first;
    functions_.erase(first, functions_.lower_bound(end));
    functions_[start] = {end, std::string{line}};
  }
}

std::string_view PerfMap::name(std::uint64_t address) const {
  const auto after = functions_.upper_bound(address);
  if (after == functions_.begin() || std::prev(after)->second.end <= address) return {};
  return std::prev(after)->second.name;
}

}  // namespace profpack
