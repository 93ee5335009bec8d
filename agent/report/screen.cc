#include <fmt/format.h>

#include <array>
#include <utility>
#include <vector>

#include "agent/report/summary.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::size_t kWidth = 100;
constexpr std::size_t kMargin = 13;  // holds "threadcreate"
constexpr std::size_t kMostLines = 8;
constexpr std::string_view kCut = "...";

// The length in bytes of the first `width` characters.
std::size_t span_of(std::string_view text, std::size_t width) {
  std::size_t end = 0;
  for (; end < text.size(); ++end) {
    const bool starts_character = (text[end] & 0xc0) != 0x80;
    if (starts_character && width-- == 0) break;
  }
  return end;
}

std::string cut_to(std::string_view text, std::size_t width) {
  if (span_of(text, width) == text.size()) return std::string{text};
  return fmt::format("{}{}", text.substr(0, span_of(text, width - kCut.size())), kCut);
}

std::vector<std::string> wrapped(std::string_view bytes, std::size_t width,
                                 std::size_t most_lines) {
  const std::string text = printable(bytes.substr(0, 8 * width * most_lines));
  std::vector<std::string> lines;
  std::string_view rest = text;
  while (!rest.empty()) {
    const std::size_t end = span_of(rest, width);
    if (end == rest.size() || lines.size() + 1 == most_lines) {
      lines.push_back(cut_to(rest, width));
      break;
    }
    const std::size_t space = rest.rfind(' ', end);
    const bool has_space = space != std::string_view::npos && space > 0;
    lines.emplace_back(rest.substr(0, has_space ? space : end));
    rest.remove_prefix(has_space ? space + 1 : end);
  }
  return lines;
}

}  // namespace

void Screen::heading(std::string_view title, std::string_view rest) {
  std::string line = inked(cut_to(printable(title), kWidth), Ink::kBold);
  if (!rest.empty()) line += ": " + cut_to(printable(rest), 2 * kWidth);
  add_line(line);
}

void Screen::paragraph(std::string_view label, std::string_view text, Ink ink) {
  std::string margin =
      inked(fmt::format("{:<{}} ", cut_to(printable(label), kWidth / 2), kMargin - 1), ink);
  for (const std::string& line : wrapped(text, kWidth - kMargin, kMostLines)) {
    add_line(std::exchange(margin, std::string(kMargin, ' ')) + line);
  }
}

void Screen::item(std::string_view text) {
  char bullet = '-';
  for (const std::string& line : wrapped(text, kWidth - kMargin - 2, kMostLines)) {
    add_line(fmt::format("{:{}}{} {}", "", kMargin, std::exchange(bullet, ' '), line));
  }
}

void Screen::aside(std::string_view text) {
  constexpr std::size_t kIndent = kMargin + 2;
  for (const std::string& line : wrapped(text, kWidth - kIndent, 2)) {
    add_line(fmt::format("{:{}}{}", "", kIndent, inked(line, Ink::kFaint)));
  }
}

void Screen::row(std::string_view share, std::string_view value, std::string_view name) {
  const std::string figures = fmt::format("{:>8} {:>9}  ", share, cut_to(value, kWidth / 4));
  add_line(inked(figures, Ink::kFaint) + cut_to(printable(name), kWidth - figures.size()));
}

void Screen::gap() { wants_gap_ = !text_.empty(); }

std::string Screen::inked(std::string_view text, Ink ink) const {
  constexpr std::array kCodes{"1", "2", "1;31", "1;33", "1;34"};
  if (style_ == Style::kPlain) return std::string{text};
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes.at(static_cast<std::size_t>(ink)), text);
}

void Screen::add_line(std::string_view line) {
  if (std::exchange(wants_gap_, false)) text_ += '\n';
  text_ += line;
  text_ += '\n';
}

}  // namespace profpack
