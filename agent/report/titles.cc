#include "agent/report/titles.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "agent/report/facts.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::size_t kLongestTitle = 100;
constexpr std::size_t kMostTitles = 10;

// PostgreSQL writes a client as 10.0.0.5(40312), which would make each of its titles unique.
std::string without_port(std::string title) {
  const std::size_t open = title.find('(');
  const std::size_t close = title.find(')', open);
  if (close != std::string::npos && parse_number<int>(title.substr(open + 1, close - open - 1))) {
    title.erase(open, close - open + 1);
  }
  return title;
}

// A process that says it waits is the one to look at, and one that says it is idle is not.
int interest_in(std::string_view title) {
  if (title.ends_with(" waiting") || title.ends_with(" in transaction")) return 1;
  return title.ends_with(" idle") ? -1 : 0;
}

}  // namespace

// A title is one argument with spaces. What follows it is empty, or left from the real arguments.
std::string title_of(const manifest::Process& process) {
  if (process.args().empty()) return process.name();
  const std::string_view first = trimmed(process.args(0));
  if (first.find(' ') == std::string_view::npos || first == process.executable()) {
    return process.name();
  }
  std::string title = without_port(std::string{first});
  if (title.size() <= kLongestTitle) return title;
  return title.substr(0, std::min(title.rfind(' ', kLongestTitle), kLongestTitle)) + " ...";
}

std::string other_processes_text(const manifest::Manifest& manifest) {
  std::map<std::string, int> counts;
  bool has_titles = false;
  const int first = manifest.sources().empty() ? 1 : 0;
  for (const auto& process : manifest.processes() | std::views::drop(first)) {
    const std::string title = title_of(process);
    has_titles = has_titles || title != process.name();
    ++counts[title];
  }
  std::vector<std::pair<std::string, int>> ranked{counts.begin(), counts.end()};
  if (has_titles) {
    std::ranges::stable_sort(ranked, std::greater{}, [](const auto& entry) {
      return std::pair{interest_in(entry.first), entry.second};
    });
  }
  std::vector<std::string> parts;
  int more = 0;
  for (const auto& [title, count] : ranked) {
    if (has_titles && parts.size() == kMostTitles) {
      more += count;
    } else {
      parts.push_back(count == 1 ? title : fmt::format("{} x{}", title, count));
    }
  }
  if (more > 0) parts.push_back(fmt::format("and {} more", more));
  return joined(parts);
}

}  // namespace profpack
