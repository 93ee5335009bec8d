#include "agent/store/aws_file.h"

#include <fmt/format.h>
#include <ini.h>

#include <algorithm>
#include <mutex>
#include <stdexcept>

#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr int kLongestLine = 32'768;  // a session token takes a few thousand bytes

// Feeds inih its lines, and makes up for two ways in which it differs from configparser: it cuts
// a heading at 49 bytes, and takes any indented line to continue a value, not only a deeper one.
class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {
    static std::once_flag once;
    std::call_once(once, [] {
      static std::string comment_prefixes = "#;";
      ini_inline_comment_prefixes = comment_prefixes.data();
      ini_max_line = kLongestLine;
    });
    const int error = ini_parse_stream(&give_line, this, &take_value, this);
    if (error != 0) bad_line = error;
  }

  std::vector<std::string_view> headings;  // inih tells only of those that have an entry
  std::vector<AwsFile::Entry> entries;
  int bad_line = 0;

 private:
  static char* give_line(char* buffer, int size, void* self) noexcept try {
    Parser& parser = *static_cast<Parser*>(self);
    if (parser.rest_.empty()) return nullptr;
    const std::string_view line = parser.next_line();
    buffer[line.copy(buffer, size - 1)] = '\0';
    if (std::ssize(line) >= size) parser.bad_line = parser.line_;
    return buffer;
  } catch (const std::exception&) {
    static_cast<Parser*>(self)->bad_line = static_cast<Parser*>(self)->line_;
    return nullptr;
  }

  // Indented only if it continues a value.
  std::string_view next_line() {
    const std::string_view line = rest_.substr(0, rest_.find_first_of("\r\n"));
    rest_.remove_prefix(line.size());
    rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest_.size(), 1));
    ++line_;
    indent_ = std::min(line.find_first_not_of(" \t"), line.size());
    const std::string_view text = line.substr(indent_);
    if (text.starts_with('[')) {
      heading_ = trimmed(text.substr(1, text.find(']') - 1));
      headings.push_back(heading_);
      key_indent_ = std::string_view::npos;
    }
    return continues_value() ? line : text;
  }

  [[nodiscard]] bool continues_value() const { return indent_ > key_indent_; }

  static int take_value(void* self, const char* /*heading*/, const char* key,
                        const char* value) noexcept try {
    Parser& parser = *static_cast<Parser*>(self);
    if (parser.continues_value()) {
      parser.entries.back().value.append("\n").append(value);
      return 1;
    }
    parser.key_indent_ = parser.indent_;
    parser.entries.push_back({std::string{parser.heading_}, key, value, parser.line_});
    for (char& letter : parser.entries.back().key) letter = static_cast<char>(std::tolower(letter));
    return 1;
  } catch (const std::exception&) {
    return 0;
  }

  std::string_view rest_;
  int line_ = 0;
  std::string_view heading_;
  std::size_t indent_ = 0;
  std::size_t key_indent_ = std::string_view::npos;
};

std::string_view unquoted(std::string_view text) {
  const bool is_quoted =
      text.size() > 1 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return is_quoted ? text.substr(1, text.size() - 2) : text;
}

// AWS's tools want [name] in one file and [profile name] in the other, and pass over the wrong one.
// That would lose its endpoint, so either counts here.
bool is_heading_of(std::string_view heading, std::string_view kind, std::string_view name) {
  if (kind == "profile" && heading == name) return true;
  return take_word(heading) == kind && unquoted(trimmed(heading)) == name;
}

}  // namespace

AwsFile::AwsFile(std::string path, std::string_view text) : path_(std::move(path)) {
  const auto plain = as_plain_text(text);
  if (!plain) throw std::runtime_error{path_ + " is UTF-16 or binary; save it as UTF-8"};
  Parser parser{*plain};
  if (parser.bad_line != 0) {
    refuse(parser.bad_line, "it is no [section] and no key = value; correct it, or put # in front");
  }
  headings_.assign(parser.headings.begin(), parser.headings.end());
  entries_ = std::move(parser.entries);
  if (!entries_.empty() && entries_.front().heading.empty()) {
    refuse(entries_.front().line, "it is in no section; put [default] above it");
  }
}

AwsSection AwsFile::section(std::string_view kind, std::string_view name) const {
  AwsSection own;
  AwsSection inherited;
  for (const Entry& entry : entries_) {
    if (entry.heading == "DEFAULT") add(inherited, entry);
    if (is_heading_of(entry.heading, kind, name)) add(own, entry);
  }
  const bool exists = std::ranges::any_of(
      headings_, [&](const std::string& heading) { return is_heading_of(heading, kind, name); });
  if (exists || name == "default") own.merge(inherited);
  return own;
}

void AwsFile::add(AwsSection& section, const Entry& entry) const {
  if (entry.value.starts_with('\n')) {
    const Parser block{entry.value};
    if (block.bad_line != 0) refuse(entry.line, "a line in the block below it is no key = value");
    for (const Entry& inner : block.entries) {
      add(section, {.key = entry.key + "." + inner.key, .value = inner.value, .line = entry.line});
    }
    return;
  }
  if (entry.value.find('\n') != std::string::npos) {
    refuse(entry.line,
           "the next line is indented further, so it is part of this value; align them");
  }
  if (!std::ranges::all_of(entry.key, [](unsigned char c) { return c > ' ' && c < 0x7f; })) {
    refuse(entry.line, "its key is not one word of ASCII; type it again");
  }
  const std::string_view value = unquoted(entry.value);
  if (section.emplace(entry.key, value).first->second != value) {
    refuse(entry.line, "an earlier line gives its key another value; remove one of them");
  }
}

void AwsFile::refuse(int line, std::string_view why) const {
  throw std::runtime_error{fmt::format("{}:{}: {}", path_, line, why)};
}

}  // namespace profpack
