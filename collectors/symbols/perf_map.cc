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
    if (start < end && !line.empty()) add(start, {end, std::string{line}});
  }
}

void PerfMap::add(std::uint64_t start, Function function) {
  auto old = functions_.lower_bound(start);
  if (old != functions_.begin() && std::prev(old)->second.end > start) --old;
  while (old != functions_.end() && old->first < function.end) {
    const auto replaced = functions_.extract(old++);
    const auto& [end, name, has_predecessor] = replaced.mapped();
    function.has_predecessor |= has_predecessor || name != function.name;
    if (replaced.key() < start) functions_[replaced.key()] = {.end = start};
    if (end > function.end) functions_[function.end] = {.end = end};
  }
  functions_[start] = std::move(function);
}

std::string PerfMap::name(std::uint64_t address) const {
  const auto after = functions_.upper_bound(address);
  if (after == functions_.begin() || std::prev(after)->second.end <= address) return {};
  const Function& function = std::prev(after)->second;
  return function.has_predecessor ? function.name + " [or earlier code]" : function.name;
}

}  // namespace profpack
