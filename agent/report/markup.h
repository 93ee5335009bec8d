#pragma once

#include <fmt/core.h>

#include <concepts>
#include <string>
#include <string_view>

namespace profpack {

// HTML in which only literals can be markup. Whatever is put into one is escaped, for an element
// or a quoted attribute, unless it is a number or Markup already.
class Markup {
 public:
  // A string that the compiler can see, with {} for each argument.
  struct Literal {
    consteval Literal(const char* literal) : text(literal) {}
    std::string_view text;
  };

  Markup() = default;

  template <typename... Arguments>
  explicit Markup(Literal pattern, const Arguments&... arguments) {
    add(pattern, arguments...);
  }

  template <typename... Arguments>
  void add(Literal pattern, const Arguments&... arguments) {
    html_ += fmt::format(fmt::runtime(pattern.text), safe(arguments)...);
  }

  // Keeps its line breaks and tabs, and is not cut.
  static Markup preformatted(std::string_view text);

  [[nodiscard]] bool empty() const { return html_.empty(); }
  [[nodiscard]] const std::string& html() const { return html_; }

 private:
  static std::string safe(std::string_view text);  // on one line, and cut if it is very long
  static const std::string& safe(const Markup& markup) { return markup.html_; }
  template <typename Number>
    requires std::integral<Number> || std::floating_point<Number>
  static Number safe(Number number) {
    return number;
  }

  std::string html_;
};

}  // namespace profpack
