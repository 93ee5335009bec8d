// Masks a file line by line, and follows the secrets that span lines.
#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <cctype>
#include <utility>

#include "agent/privacy/masking.h"
#include "agent/privacy/secret_marks.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

// A colour between a name and its value would keep the rules from seeing either.
std::string without_colours(std::string_view line) {
  std::string plain;
  for (std::size_t at = 0; (at = line.find("\x1b[")) != kNone;) {
    plain += line.substr(0, at);
    line.remove_prefix(std::min(line.find_first_not_of("0123456789;", at + 2), line.size() - 1) +
                       1);
  }
  return plain.append(line);
}

std::string printable_but_tabs(std::string_view line) {
  std::string text;
  for (std::size_t at = 0; (at = line.find('\t')) != kNone; line.remove_prefix(at + 1)) {
    text += printable(line.substr(0, at)) + '\t';
  }
  return text + printable(line);
}

bool is_base64(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '+' || letter == '/' || letter == '=';
  });
}

// Follows a PEM block, which a log may cut short, interrupt, or give a prefix on each line.
class PemBlock {
 public:
  // The text may be the end of a file, and start inside a block.
  explicit PemBlock(std::string_view text) {
    constexpr std::size_t kLongestKey = 16'384;
    const std::string_view start = text.substr(0, kLongestKey);
    is_open_ = is_inside_ = start.find(kEnd) < start.find(kStart);
  }

  // Takes each line in turn.
  bool holds(std::string_view line) {
    const bool has_end = line.find(kEnd) != kNone;
    is_inside_ = is_open_ && (has_end || is_body(line));
    const bool is_held = is_inside_;
    if (const std::size_t start = line.rfind(kStart); start != kNone) {
      is_open_ = is_inside_ = line.find(kEnd, start) == kNone;
    } else if (has_end) {
      is_open_ = false;
    }
    return is_held;
  }

 private:
  static constexpr std::string_view kStart = "-----BEGIN";
  static constexpr std::string_view kEnd = "-----END";

  bool is_body(std::string_view line) {
    constexpr std::size_t kShortestFullLine = 60;
    // A program's source or JSON puts each line in quotes.
    line = line.substr(0, line.find_last_not_of("\"',+\\ ") + 1);
    if (line.ends_with("\\n")) line.remove_suffix(2);
    const std::size_t column = line.find_last_of(" \t\"'#") + 1;
    const std::size_t last_column = std::exchange(column_, 0);
    if (is_base64(line.substr(column))) {
      if (line.size() - column >= kShortestFullLine) {
        column_ = column;
        return true;
      }
      if (is_inside_ && (column == 0 || column == last_column)) return true;
    }
    return is_inside_ && is_one_of(line.substr(0, line.find(':')),
                                   {"Proc-Type", "DEK-Info", "Version", "Comment", "Charset"});
  }

  bool is_open_ = false;    // its end has not come
  bool is_inside_ = false;  // the last line was part of it
  std::size_t column_ = 0;  // where the base64 of the last line started, if that was a full one
};

// Reads a file's lines in order, to find secrets that an earlier line has opened.
class Lines {
 public:
  explicit Lines(std::string_view text) : pem_(text) {}

  std::string masked(std::string_view line) {
    const std::string_view text = trimmed(line);
    if (text.empty()) return {};
    const std::size_t indent = text.data() - line.data();
    const bool is_pem = pem_.holds(text);
    const bool is_inside = continues_value(text, indent) || is_labelled_value(text);
    if (!is_inside) note_opening(text, indent);
    last_line_ = text;
    return std::string{line.substr(0, indent)} +
           (is_pem || is_inside ? std::string{kMask} : masked_value(text));
  }

 private:
  bool continues_value(std::string_view text, std::size_t indent) {
    const bool is_awaited = std::exchange(awaits_value_, false);
    if (!closer_.empty()) {
      if (text.find(closer_) != kNone) closer_ = {};
      return true;
    }
    if (opener_indent_ == kNone) return false;
    // YAML's lists need no indentation.
    const bool is_item = text.starts_with("- ") || text == "-";
    return is_awaited || indent > opener_indent_ ||
           (may_be_list_ && indent == opener_indent_ && is_item);
  }

  [[nodiscard]] bool is_labelled_value(std::string_view text) const {
    text.remove_prefix(std::min(text.find_first_not_of("\"'<"), text.size()));
    return boost::istarts_with(text, "value") && is_label_of_secret(last_line_);
  }

  // As `password: |`, `"tokens": [`, `secret = """` and `- name: DB_PASSWORD` do.
  void note_opening(std::string_view text, std::size_t indent) {
    if (may_be_list_ && text.starts_with('#') && !text.ends_with(':')) return;
    opener_indent_ = kNone;
    may_be_list_ = false;
    awaits_value_ = ends_with_secret_key(text);
    if (awaits_value_) opener_indent_ = indent;
    const std::size_t sign = std::min(text.find_first_of("=:"), text.size());
    const std::string_view name = trimmed(text.substr(0, sign));
    const std::string_view value = trimmed(text.substr(std::min(sign + 1, text.size())));
    if (name == "- name" && is_name_of_secret(value)) opener_indent_ = indent;
    if (sign == text.size() || !is_name_of_secret(name)) return;
    if (value == R"(""")" || value == "'''") closer_ = value == "'''" ? "'''" : R"(""")";
    if (value.find_first_not_of("|>+-[{\\") == kNone) opener_indent_ = indent;
    may_be_list_ = value.empty() && !name.starts_with("- ");
  }

  // In JSON a value must follow, however it is indented.
  static bool ends_with_secret_key(std::string_view text) {
    if (!text.ends_with(':')) return false;
    text = trimmed(text.substr(0, text.size() - 1));
    if (!text.ends_with('"') && !text.ends_with('\'')) return false;
    const std::string_view rest = text.substr(0, text.size() - 1);
    return is_name_of_secret(rest.substr(rest.rfind(text.back()) + 1));
  }

  PemBlock pem_;
  std::string last_line_;
  std::string_view closer_;            // the lines up to this text are secret
  std::size_t opener_indent_ = kNone;  // and so are those that are indented further than this
  bool may_be_list_ = false;           // and the items of a list at that indentation
  bool awaits_value_ = false;          // and the next line
};

}  // namespace

std::string masked_lines(std::string_view text) {
  Lines lines{text};
  std::string masked;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    masked += printable_but_tabs(lines.masked(without_colours(text.substr(0, end)))) + '\n';
    text.remove_prefix(end);
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
  }
  return masked;
}

}  // namespace profpack
