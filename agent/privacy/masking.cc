#include "agent/privacy/masking.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <utility>

#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::string_view kSpace = " \t\n";

enum class Letter : std::uint8_t { kLower, kUpper, kDigit, kOther };

Letter class_of(unsigned char letter) {
  if (std::islower(letter) != 0) return Letter::kLower;
  if (std::isupper(letter) != 0) return Letter::kUpper;
  return std::isdigit(letter) != 0 ? Letter::kDigit : Letter::kOther;
}

// In lower case, split at punctuation, digits and camelCase humps.
std::vector<std::string> words_in(std::string_view name) {
  std::vector<std::string> words;
  Letter last = Letter::kOther;
  for (const unsigned char letter : name) {
    const Letter now = class_of(letter);
    if (now < Letter::kDigit) {
      if (last >= Letter::kDigit || now > last) words.emplace_back();
      words.back() += static_cast<char>(std::tolower(letter));
    }
    last = now;
  }
  return words;
}

bool is_secret_word(std::string_view word) {
  constexpr std::array kAnywhere{"pass",       "secret", "token",  "auth",     "apikey",
                                 "credential", "cookie", "bearer", "signature"};
  constexpr std::array kAtTheEnd{"key", "keys", "pwd", "pw"};
  constexpr std::array kWhole{"cred", "creds", "jwt", "otp", "pat",     "pin",
                              "psk",  "salt",  "sig", "sas", "session", "webhook"};
  constexpr std::array kHarmless{"author", "authors", "bypass", "passive", "passes", "tokenizer"};
  const auto is_word = [&](std::string_view other) { return word == other; };
  if (std::ranges::any_of(kHarmless, is_word)) return false;
  return std::ranges::any_of(kWhole, is_word) ||
         std::ranges::any_of(kAtTheEnd, [&](const char* end) { return word.ends_with(end); }) ||
         std::ranges::any_of(kAnywhere, [&](const char* part) {
           return word.find(part) != std::string_view::npos;
         });
}

// Such as "--db-password", "apiKey" or "AWS_SECRET_ACCESS_KEY".
bool is_name_of_secret(std::string_view name) {
  return std::ranges::any_of(words_in(name), is_secret_word);
}

// A run of letters, digits, '+', '_' and '-' that a service would issue and no person would type.
bool looks_like_token(std::string_view run) {
  constexpr std::array kIssuers{"AKIA", "ASIA",   "AIza", "eyJ", "ghp_", "gho_", "ghs_",
                                "ghu_", "glpat-", "hf_",  "sk-", "sk_",  "xox",  "github_pat_"};
  constexpr std::size_t kShortestIssued = 12;
  constexpr std::size_t kShortestRandom = 20;
  if (run.size() >= kShortestIssued &&
      std::ranges::any_of(kIssuers, [&](const char* start) { return run.starts_with(start); })) {
    return true;
  }
  // Random text switches between upper case, lower case and digits far more often than words do.
  std::size_t changes = 0;
  for (std::size_t at = 1; at < run.size(); ++at) {
    const Letter before = class_of(run[at - 1]);
    const Letter now = class_of(run[at]);
    const bool is_capitalized = before == Letter::kUpper && now == Letter::kLower;
    if (before != now && std::max(before, now) != Letter::kOther && !is_capitalized) ++changes;
  }
  return run.size() >= kShortestRandom && changes * 5 >= run.size();
}

bool is_in_name(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
}

bool is_in_token(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '+';
}

// A port or a pid, or a pair of them.
bool is_numeric(std::string_view text) { return text.find_first_not_of("0123456789:.,") == kNone; }

// One argument, which may hold a whole script, URL, connection string or JSON object. Each rule
// marks what it would hide, so that none can spoil the text for another.
class Argument {
 public:
  explicit Argument(std::string_view text) : text_(text), is_hidden_(text.size()) {}

  void hide(std::size_t from, std::size_t to = kNone) {
    for (; from < std::min(to, text_.size()); ++from) is_hidden_[from] = true;
  }

  // Where a value that starts here ends: after its closing quote, or at one of `enders`.
  [[nodiscard]] std::size_t end_of_value(std::size_t start, std::string_view enders) const {
    if (start >= text_.size()) return text_.size();
    if (text_[start] != '"' && text_[start] != '\'') {
      return std::min(text_.find_first_of(enders, start), text_.size());
    }
    std::size_t end = start + 1;
    while (end < text_.size() && text_[end] != text_[start]) end += text_[end] == '\\' ? 2 : 1;
    return std::min(end + 1, text_.size());
  }

  // name=value, Name: value, "name": "value", and 'name' => 'value'.
  void hide_named_values() {
    for (std::size_t sign = text_.find_first_of("=:"); sign != kNone;
         sign = text_.find_first_of("=:", sign + 1)) {
      std::size_t end = sign;
      while (end > 0 && std::string_view{"\"'\\ \t"}.find(text_[end - 1]) != kNone) --end;
      std::size_t start = end;
      while (start > 0 && is_in_name(text_[start - 1])) --start;
      if (!is_name_of_secret(text_.substr(start, end - start))) continue;
      const std::size_t value = text_.find_first_not_of(" \t>", sign + 1);
      const bool is_whole_argument = start == 0;
      const std::size_t value_end = is_whole_argument
                                        ? text_.size()
                                        : end_of_value(value, text_[sign] == '=' ? "& \t\n" : "\n");
      hide(value, value_end);
      sign = std::max(sign, value_end - 1);
    }
  }

  // <name>value</name>
  void hide_elements() {
    for (std::size_t end = text_.find("</"); end != kNone; end = text_.find("</", end + 1)) {
      const std::string_view rest = text_.substr(end + 2);
      if (!is_name_of_secret({rest.begin(), std::ranges::find_if_not(rest, is_in_name)})) continue;
      const std::size_t tag = text_.substr(0, end).find_last_of("<>");
      if (tag != kNone) hide(tag + 1, end);
    }
  }

  // scheme://user:password@host, or the same without the scheme. A password may hold a raw @ or /.
  void hide_passwords_before_hosts() {
    for (std::string_view rest = text_; !rest.empty();) {
      const std::string_view word = take_word(rest, kSpace);
      const std::size_t at = word.rfind('@');
      if (at == kNone) continue;
      const std::size_t scheme = word.substr(0, at).find("://");
      const std::size_t colon = word.find(':', scheme == kNone ? 0 : scheme + 3);
      if (colon < at) hide(offset_of(word) + colon + 1, offset_of(word) + at);
    }
  }

  void hide_tokens() {
    hide(text_.find("-----BEGIN"));
    for (std::size_t start = 0; start < text_.size(); ++start) {
      std::size_t end = start;
      while (end < text_.size() && is_in_token(text_[end])) ++end;
      if (text_[start] != '-' && looks_like_token(text_.substr(start, end - start))) {
        // Base64 goes on past a slash, and a JWT past a dot.
        end = std::min(text_.find_first_of(" \t\n&;,@\"'", end), text_.size());
        hide(start, end);
      }
      start = end;
    }
  }

  [[nodiscard]] std::size_t offset_of(std::string_view part) const {
    return part.data() - text_.data();
  }

  [[nodiscard]] std::string masked() const {
    std::string result;
    for (std::size_t at = 0; at < text_.size(); ++at) {
      if (!is_hidden_[at]) {
        result += text_[at];
      } else if (at == 0 || !is_hidden_[at - 1]) {
        result += kMask;
      }
    }
    return result;
  }

 private:
  std::string_view text_;
  std::vector<bool> is_hidden_;
};

// Reads a command's words in order, to find secrets that the option before them announces.
class Options {
 public:
  // Where the secret in this word starts, if it has one.
  std::size_t secret_in(std::string_view word) {
    const std::string_view option = std::exchange(last_, word);
    note_program(file_name_of(word));
    if (word.starts_with("--user=")) return after_colon(word);
    if (word.starts_with("--")) return kNone;
    if (announces_secret(option, word)) return 0;
    if (option == "-u" || option == "-U" ||
        (option.starts_with("--") && option.ends_with("user"))) {
      return after_colon(word);
    }
    return has_password_attached(word) ? 2 : kNone;
  }

 private:
  void note_program(std::string_view name) {
    if (name.starts_with("mysql") || name.starts_with("maria")) attaches_password_ = true;
    if (name.starts_with("redis") || name.starts_with("valkey")) password_option_ = "-a";
    if (name.starts_with("ldap")) password_option_ = "-w";
  }

  [[nodiscard]] bool announces_secret(std::string_view option, std::string_view word) const {
    if (option == "-p" || option == "-P") {
      return !is_numeric(word) && !word.starts_with('/') && !word.starts_with('-');
    }
    return option == password_option_ ||
           (std::ranges::all_of(option, is_in_name) && is_name_of_secret(option));
  }

  // -pS3cret, but not -p8080 or -pidfile.
  [[nodiscard]] bool has_password_attached(std::string_view word) const {
    if (!word.starts_with("-p")) return false;
    const std::string_view rest = word.substr(2, word.find('=') - 2);
    return attaches_password_ ||
           (!is_numeric(rest) && rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz-_.") != kNone);
  }

  static std::size_t after_colon(std::string_view word) {
    const std::size_t colon = word.find(':');
    return colon == kNone ? kNone : colon + 1;
  }

  std::string_view last_;
  std::string_view password_option_ = "-p";
  bool attaches_password_ = false;
};

// For an argument with several words: a script, or a title that the process has set.
void hide_among_words(std::string_view text, Argument& argument) {
  Options options;
  for (std::size_t start = text.find_first_not_of(kSpace); start != kNone;) {
    const std::size_t word_end = std::min(text.find_first_of(kSpace, start), text.size());
    const std::size_t secret = options.secret_in(text.substr(start, word_end - start));
    std::size_t end = word_end;
    if (secret != kNone) {
      end = std::max(word_end, argument.end_of_value(start + secret, kSpace));
      argument.hide(start + secret, end);
    }
    start = text.find_first_not_of(kSpace, end);
  }
}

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

// Reads a file's lines in order, to find secrets that an earlier line has opened.
class Lines {
 public:
  // The text may be the end of a file, and start inside a PEM block.
  explicit Lines(std::string_view text) {
    constexpr std::size_t kLongestKey = 16'384;
    const std::string_view start = text.substr(0, kLongestKey);
    if (start.find(kPemEnd) < start.find(kPemStart)) closer_ = kPemEnd;
  }

  std::string masked(std::string_view line) {
    const std::string_view text = trimmed(line);
    if (text.empty()) return {};
    const std::size_t indent = text.data() - line.data();
    const bool is_inside = !closer_.empty() || (opener_indent_ != kNone && indent > opener_indent_);
    if (!is_inside) {
      note_opening(text, indent);
    } else if (text.find(closer_) != kNone) {
      closer_ = {};
    }
    return std::string{line.substr(0, indent)} +
           (is_inside ? std::string{kMask} : masked_value(text));
  }

 private:
  static constexpr std::string_view kPemStart = "-----BEGIN";
  static constexpr std::string_view kPemEnd = "-----END";

  // As `password: |`, `"tokens": [`, `secret = """` and `- name: DB_PASSWORD` do.
  void note_opening(std::string_view text, std::size_t indent) {
    opener_indent_ = kNone;
    if (const std::size_t start = text.rfind(kPemStart); start != kNone) {
      if (text.find(kPemEnd, start) == kNone) closer_ = kPemEnd;
      return;
    }
    const std::size_t sign = std::min(text.find_first_of("=:"), text.size());
    const std::string_view name = trimmed(text.substr(0, sign));
    const std::string_view value = trimmed(text.substr(std::min(sign + 1, text.size())));
    if (name == "- name" && is_name_of_secret(value)) opener_indent_ = indent;
    if (sign == text.size() || !is_name_of_secret(name)) return;
    if (value == R"(""")" || value == "'''") closer_ = value == "'''" ? "'''" : R"(""")";
    if (value.find_first_not_of("|>+-[{\\") == kNone) opener_indent_ = indent;
  }

  std::string_view closer_;            // the lines up to this text are secret
  std::size_t opener_indent_ = kNone;  // and so are those that are indented further than this
};

}  // namespace

std::vector<std::string> split_arguments(std::string_view nul_separated) {
  nul_separated = nul_separated.substr(0, nul_separated.find_last_not_of('\0') + 1);
  std::vector<std::string> arguments;
  while (!nul_separated.empty()) {
    arguments.emplace_back(nul_separated.substr(0, nul_separated.find('\0')));
    nul_separated.remove_prefix(std::min(arguments.back().size() + 1, nul_separated.size()));
  }
  return arguments;
}

std::vector<std::string> masked_arguments(const std::vector<std::string>& arguments) {
  std::vector<std::string> masked;
  masked.reserve(arguments.size());
  Options options;
  for (const std::string& text : arguments) {
    Argument argument{text};
    // A program called "auth" is no option, so a path takes its place as the previous word.
    const bool is_program = masked.empty();
    argument.hide(options.secret_in(text));
    if (is_program) options.secret_in("/");
    hide_among_words(text, argument);
    argument.hide_named_values();
    argument.hide_elements();
    argument.hide_passwords_before_hosts();
    if (!is_program || text.find(' ') != kNone) argument.hide_tokens();
    masked.push_back(argument.masked());
  }
  return masked;
}

std::string masked_value(std::string_view value) {
  return masked_arguments({"", std::string{value}})[1];
}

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
