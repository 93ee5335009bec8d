#include "agent/report/markup.h"

#include "collectors/base/text.h"

namespace profpack {
namespace {

std::string escaped(std::string_view bytes) {
  std::string html;
  for (const char letter : printable(bytes)) {
    switch (letter) {
      case '&': html += "&amp;"; break;
      case '<': html += "&lt;"; break;
      case '>': html += "&gt;"; break;
      case '"': html += "&quot;"; break;
      case '\'': html += "&#39;"; break;
      default: html += letter;
    }
  }
  return html;
}

}  // namespace

std::string Markup::safe(std::string_view text) {
  constexpr std::size_t kLongest = 2000;
  return text.size() <= kLongest ? escaped(text) : escaped(text.substr(0, kLongest)) + "&hellip;";
}

Markup Markup::preformatted(std::string_view text) {
  Markup markup;
  while (true) {
    const std::size_t end = text.find_first_of("\n\t");
    markup.html_ += escaped(text.substr(0, end));
    if (end == std::string_view::npos) return markup;
    markup.html_ += text[end];
    text.remove_prefix(end + 1);
  }
}

}  // namespace profpack
