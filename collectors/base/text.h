// Splitting text and reading numbers in it. Names come from the target and may be any bytes.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace profpack {

// The whole text must be the number.
template <typename T>
std::optional<T> parse_number(std::string_view text, int base = 10) {
  if (base == 16 && text.starts_with("0x")) text.remove_prefix(2);
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  return error == std::errc{} && end == text.end() ? std::optional{value} : std::nullopt;
}

// Removes and returns the text up to the next delimiter, after skipping leading ones.
std::string_view take_word(std::string_view& text, std::string_view delimiters = " \t\n");

// Splits at the delimiters, and leaves out empty parts.
std::vector<std::string_view> words_of(std::string_view text,
                                       std::string_view delimiters = " \t\n");

std::string_view file_name_of(std::string_view path);

// What follows `key` on the first line that starts with it. Empty if there is no such line.
std::string_view text_after(std::string_view text, std::string_view key);

// The first word of that as a number. Empty for "max" or "unlimited".
std::optional<std::uint64_t> number_after(std::string_view text, std::string_view key);

// For texts alone, and much quicker to compile than fmt::join.
std::string join(const auto& texts, std::string_view separator) {
  std::string all;
  for (const auto& text : texts) all.append(text).append(separator);
  return all.erase(all.size() - (all.empty() ? 0 : separator.size()));
}

std::string_view trimmed(std::string_view text);

// Valid UTF-8 on one line, safe for a terminal: control characters and stray bytes become \xNN.
std::string printable(std::string_view bytes);

// Editors on Windows put a byte-order mark before UTF-8.
std::string_view without_byte_order_mark(std::string_view text);
// The text of a file that someone wrote, without that mark. Empty if it is UTF-16 or binary.
std::optional<std::string_view> as_plain_text(std::string_view bytes);

}  // namespace profpack
