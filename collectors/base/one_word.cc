#include "collectors/base/one_word.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "collectors/base/io.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

// As in TOKEN=secret. Base64 and links contain '=' too, so only well-known names count.
bool starts_with_name(const std::string& word) {
  constexpr std::array kNames{"token", "secret", "password", "upload", "url", "link"};
  std::string name = word.substr(0, word.find_first_of("=:"));
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  return name.size() < word.size() &&
         std::ranges::any_of(kNames, [&](const char* known) { return name.ends_with(known); });
}

}  // namespace

bool has_invisible_character(std::string_view text) {
  // The first and the last of each range. UTF-8 sorts as its code points do.
  constexpr std::array<std::array<std::string_view, 2>, 7> kRanges{{{"\u00a0", "\u00a0"},
                                                                    {"\u00ad", "\u00ad"},
                                                                    {"\u2000", "\u200f"},
                                                                    {"\u2028", "\u202f"},
                                                                    {"\u205f", "\u2064"},
                                                                    {"\u3000", "\u3000"},
                                                                    {"\ufeff", "\ufeff"}}};
  for (std::size_t at = 0; at < text.size(); ++at) {
    for (const auto& [first, last] : kRanges) {
      const std::string_view here = text.substr(at, first.size());
      if (here >= first && here <= last) return true;
    }
  }
  return printable(text) != text;
}

std::string read_one_word(const std::string& path, const std::string& what) {
  const auto refusal = [&](std::string_view cause) {
    return BadInput{fmt::format("{} {} {}", what, path, cause)};
  };
  const std::vector<std::string> words = read_words(path, what);
  if (words.empty()) {
    throw refusal("is empty, or has only comments; put the value on a line that has no # in front");
  }
  if (words.size() > 1) {
    throw refusal(fmt::format(
        "has {} words instead of one; leave only the value, and start each other line with #",
        words.size()));
  }
  const std::string& word = words.front();
  if (starts_with_name(word)) throw refusal("has a name before the value; leave only the value");
  if (word.front() == word.back() && (word.front() == '"' || word.front() == '\'')) {
    throw refusal("has quotes around the value; take them out");
  }
  if (has_invisible_character(word)) {
    throw refusal("has a character that cannot be seen, or is not UTF-8; type the value again");
  }
  return word;
}

}  // namespace profpack
