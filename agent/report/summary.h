// The summary, and the layout of text for a terminal that it is drawn with.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "agent/bundle/contents.h"

namespace profpack {

struct ProfileSurvey;

enum class Style : std::uint8_t { kPlain, kColored };

// summary.txt: about one screen, the findings first. Its only escape codes are those of the style.
std::string summary_text(const Contents& contents, Style style = Style::kPlain);
std::string summary_text(const Contents& contents, const ProfileSurvey& survey,
                         Style style = Style::kPlain);

enum class Ink : std::uint8_t { kBold, kFaint, kRed, kYellow, kBlue };

// Lays out text in two columns, labels and prose, within 100 characters. It makes all text
// printable, cuts what is very long, and writes nothing for text that is empty.
class Screen {
 public:
  explicit Screen(Style style) : style_(style) {}

  void heading(std::string_view title, std::string_view rest);
  void paragraph(std::string_view label, std::string_view text, Ink ink = Ink::kBold);
  void item(std::string_view text);   // under a paragraph
  void aside(std::string_view text);  // under an item
  void row(std::string_view share, std::string_view value, std::string_view name);
  void gap();  // at most one blank line, and only between text

  std::string text() && { return std::move(text_); }

 private:
  [[nodiscard]] std::string inked(std::string_view text, Ink ink) const;
  void add_line(std::string_view line);

  Style style_;
  std::string text_;
  bool wants_gap_ = false;
};

}  // namespace profpack
