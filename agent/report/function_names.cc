#include "agent/report/call_site.h"

namespace profpack {
namespace {

// One character, or a whole operator that has a bracket in it.
std::string_view first_token(std::string_view text) {
  if (!text.starts_with("operator")) return text.substr(0, 1);
  for (const std::string_view token :
       {"operator<=>", "operator<<", "operator>>", "operator->", "operator<", "operator>"}) {
    if (text.starts_with(token)) return token;
  }
  return text.substr(0, 1);
}

// Unchanged if its brackets do not pair up.
std::string without_arguments(std::string_view name) {
  std::string shorter;
  int depth = 0;
  for (std::string_view rest = name; !rest.empty();) {
    const std::string_view token = first_token(rest);
    if (token == ">" && --depth < 0) break;
    if (depth == 0) shorter += token;
    if (token == "<") ++depth;
    rest.remove_prefix(token.size());
  }
  return depth == 0 ? shorter : std::string{name};
}

}  // namespace

std::string short_name(std::string_view name) {
  constexpr std::size_t kShortEnough = 48;
  // In Rust's "<T as Trait>", the brackets hold no arguments.
  if (name.size() <= kShortEnough || name.starts_with('<')) return std::string{name};
  const std::size_t slash = name.substr(0, name.find_first_of(" :<([")).rfind('/');
  const bool is_go =
      slash != std::string_view::npos && name.find('.', slash) != std::string_view::npos;
  return is_go ? std::string{name.substr(slash + 1)} : without_arguments(name);
}

}  // namespace profpack
