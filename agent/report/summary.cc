#include "summary.h"

#include <fmt/format.h>

#include "stacks.h"
#include "text.h"

namespace profpack {

std::string summary_text(const Contents& contents, Style /*style*/) {
  std::string text;
  for (const manifest::Finding& finding : contents.manifest.findings()) {
    text += printable(finding.text()) + "\n";
  }
  for (const auto& [name, stored] : contents.profiles) {
    if (!stored.message) continue;
    const Stacks stacks = stacks_of(*stored.message);
    const std::size_t column = stacks.default_column;
    text += fmt::format(
        "{}: {}\n", printable(name),
        value_text(static_cast<double>(stacks.total(column)), stacks.columns[column].unit));
  }
  return text;
}

}  // namespace profpack
