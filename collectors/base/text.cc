#include "collectors/base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

namespace profpack {
namespace {

// The length of the printable character at the start, or 0.
std::size_t printable_length(std::string_view bytes) {
  const auto lead = static_cast<std::uint8_t>(bytes.front());
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > bytes.size()) return 0;

  std::uint32_t code = lead & (0x7fU >> length);
  for (const char byte : bytes.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  // Below these are overlong forms and, for two bytes, the C1 controls.
  constexpr std::array<std::uint32_t, 5> kLeast{0, 0, 0xa0, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= kLeast[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

}  // namespace

std::string_view take_word(std::string_view& text, std::string_view delimiters) {
  text.remove_prefix(std::min(text.find_first_not_of(delimiters), text.size()));
  const std::string_view word = text.substr(0, text.find_first_of(delimiters));
  text.remove_prefix(word.size());
  return word;
}

std::string_view file_name_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::vector<std::string_view> words_of(std::string_view text, std::string_view delimiters) {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    if (const auto word = take_word(text, delimiters); !word.empty()) words.push_back(word);
  }
  return words;
}

std::string_view text_after(std::string_view text, std::string_view key) {
  while (!text.empty()) {
    const std::string_view line = take_word(text, "\n");
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return {};
}

std::optional<std::uint64_t> number_after(std::string_view text, std::string_view key) {
  std::string_view rest = text_after(text, key);
  return parse_number<std::uint64_t>(take_word(rest));
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string printable(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    if (const std::size_t length = printable_length(bytes)) {
      text += bytes.substr(0, length);
      bytes.remove_prefix(length);
    } else {
      text += fmt::format("\\x{:02x}", static_cast<std::uint8_t>(bytes.front()));
      bytes.remove_prefix(1);
    }
  }
  return text;
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

std::optional<std::string_view> as_plain_text(std::string_view bytes) {
  if (bytes.find('\0') != std::string_view::npos) return std::nullopt;
  return without_byte_order_mark(bytes);
}

}  // namespace profpack
