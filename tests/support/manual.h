// The manual's pages, for tests that run their examples.
#pragma once

#include <fcntl.h>

#include <string>
#include <vector>

#include "testing.h"

namespace profpack::test {

inline std::string manual_page(const std::string& path) {
  return read_file_at(AT_FDCWD, source_file(path)).value_or("");
}

// The text's fenced blocks in that language.
inline std::vector<std::string> examples_in(const std::string& text, const std::string& language) {
  const std::string fence = "```" + language + "\n";
  std::vector<std::string> blocks;
  for (std::size_t at = 0; (at = text.find(fence, at)) != std::string::npos;) {
    at += fence.size();
    blocks.push_back(text.substr(at, text.find("```", at) - at));
  }
  REQUIRE_FALSE(blocks.empty());
  return blocks;
}

}  // namespace profpack::test
