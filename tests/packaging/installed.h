// What meson install has put in the tests' stage, and what the program's help lists.
#pragma once

#include <iterator>
#include <sstream>

#include "testing.h"

namespace profpack::test {

// `ending` is the end of its path.
inline std::string installed_file(const std::string& ending) {
  for (const auto& entry : fs::recursive_directory_iterator{installed_tree()}) {
    if (entry.path().string().ends_with("/" + ending)) return entry.path();
  }
  throw std::runtime_error{ending + " was not installed"};
}

inline std::vector<std::string> words_of(const std::string& text) {
  std::istringstream stream{text};
  return {std::istream_iterator<std::string>{stream}, {}};
}

// What the sed script picks out of the help.
inline std::vector<std::string> from_help(const std::string& command, const std::string& script) {
  const auto words = words_of(
      run({"sh", "-c", R"("$0" $1 --help | sed -nE "$2")", profpack(), command, script}).out);
  REQUIRE(!words.empty());
  return words;
}

inline std::vector<std::string> listed_commands() {
  return from_help("", R"(/^Subcommands:/,/^$/s/^  ([a-z]+) .*/\1/p)");
}

inline std::vector<std::string> listed_options(const std::string& command) {
  return from_help(command, R"(s/^  (-.,)?(--[a-z-]+).*/\2/p)");
}

}  // namespace profpack::test
