#include "agent/privacy/masking.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/find.hpp>
#include <boost/algorithm/string/predicate.hpp>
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

// Such as `name="db.password"` or `<name>apiKey</name>`, which announce the next `value`.
bool is_label_of_secret(std::string_view text) {
  const std::vector<std::string> words = words_in(text);
  const auto label =
      std::ranges::find_if(words, [](const auto& word) { return word == "name" || word == "key"; });
  return label != words.end() && std::any_of(label + 1, words.end(), is_secret_word);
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

  // name="password" value="x", and the same in JSON's fields or XML's elements.
  void hide_labelled_values() {
    std::string_view rest = text_;
    while (const auto word = boost::ifind_first(rest, "value")) {
      const bool is_secret = is_label_of_secret({rest.begin(), word.begin()});
      rest = {word.end(), rest.end()};
      const std::size_t sign = rest.find_first_not_of("\"' \t");
      if (!is_secret || sign == kNone || std::string_view{"=:>"}.find(rest[sign]) == kNone)
        continue;
      const std::size_t value = text_.find_first_not_of(kSpace, offset_of(rest) + sign + 1);
      const std::size_t end = end_of_value(value, rest[sign] == '>' ? "<" : ",}\n");
      hide(value, end);
      rest = text_.substr(end);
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

// In any case.
bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view other) {
    return word.size() == other.size() && boost::iequals(word, other);
  });
}

bool is_quoted(std::string_view word) { return word.starts_with('"') || word.starts_with('\''); }

std::string_view unquoted(std::string_view word) {
  const bool has_both = is_quoted(word) && word.size() > 1 && word.back() == word.front();
  return has_both ? word.substr(1, word.size() - 2) : word;
}

// "password authentication failed" is the error that the log was attached for.
bool is_prose(std::string_view name, std::string_view word) {
  return is_one_of(name, {"auth", "authentication", "authorization", "cookie", "credentials", "key",
                          "password", "session", "signature", "token"}) &&
         is_one_of(word.substr(0, word.find_last_not_of(".,:;") + 1),
                   {"authentication", "closed", "denied", "error", "expired", "failed", "failure",
                    "for", "has", "incorrect", "invalid", "mismatch", "missing", "not", "opened",
                    "rejected", "required", "verification"});
}

// nginx passes requests to it. Another rule masks a URL's password, but not a token as its user.
bool is_upstream(std::string_view name, std::string_view word) {
  const std::size_t scheme = word.find("://");
  const std::size_t at = word.find('@');
  return is_one_of(name, {"proxy_pass", "fastcgi_pass", "grpc_pass", "memcached_pass", "scgi_pass",
                          "uwsgi_pass"}) &&
         (scheme != kNone || word.ends_with(';')) &&
         (at == kNone || (scheme != kNone && word.find(':', scheme + 1) < at));
}

// Reads a statement's words in order, to find the secrets of Redis, SQL and nginx.
class Statement {
 public:
  // Where the secret in this word starts, if it has one.
  std::size_t secret_in(std::string_view word) {
    const std::size_t secret = is_secret(word) ? 0 : password_in_rule(word);
    has_user_ = has_user_ || is_one_of(unquoted(word), {"user", "--user", "setuser"});
    is_identified_ = is_identified_ || is_one_of(word, {"identified"});
    before_last_ = std::exchange(last_, word);
    return secret;
  }

 private:
  [[nodiscard]] bool is_secret(std::string_view word) const {
    // AUTH user password
    if (is_one_of(unquoted(before_last_), {"auth"}) && !is_prose("auth", last_) &&
        !last_.starts_with('-') && !word.starts_with('-') && last_ != "=") {
      return true;
    }
    // Redis guards a command by giving it a name that nobody knows.
    if (is_one_of(before_last_, {"rename-command", "--rename-command"})) {
      return !unquoted(word).empty();
    }
    if (is_identified_ && is_one_of(last_, {"by"})) return true;
    if (is_identified_ && is_quoted(word) && is_one_of(last_, {"as", "replace", "using"})) {
      return true;
    }
    if (before_last_ == "set" && last_.starts_with('$')) return is_name_of_secret(last_);
    // Redis's MONITOR quotes every word.
    return is_quoted(last_) && is_quoted(word) &&
           std::ranges::all_of(unquoted(last_), is_in_name) && is_name_of_secret(last_);
  }

  // Redis adds a user's password with >password, and removes it with <password.
  [[nodiscard]] std::size_t password_in_rule(std::string_view word) const {
    const std::string_view rule = word.substr(is_quoted(word) ? 1 : 0);
    if (!has_user_ || rule.size() < 2 || rule.starts_with(">/dev/")) return kNone;
    if (!rule.starts_with('>') && (!rule.starts_with('<') || rule.find('>') != kNone)) return kNone;
    return is_quoted(word) ? 0 : 1;
  }

  std::string_view last_;
  std::string_view before_last_;
  bool has_user_ = false;
  bool is_identified_ = false;
};

// Reads a command's words in order, to find secrets that the option before them announces.
class Options {
 public:
  // Where the secret in this word starts, if it has one.
  std::size_t secret_in(std::string_view word) {
    return std::min(statement_.secret_in(word), option_value_in(word));
  }

  // A program called "auth" is no option.
  void forget_words() {
    last_ = {};
    statement_ = {};
  }

 private:
  std::size_t option_value_in(std::string_view word) {
    // The name before it still announces the word after it.
    if (word == "=" && !last_.starts_with('-')) return kNone;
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
           (std::ranges::all_of(option, is_in_name) && is_name_of_secret(option) &&
            !is_prose(option, word) && !is_upstream(option, word));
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

  Statement statement_;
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
    const bool is_program = masked.empty();
    argument.hide(options.secret_in(text));
    if (is_program) options.forget_words();
    hide_among_words(text, argument);
    argument.hide_named_values();
    argument.hide_elements();
    argument.hide_labelled_values();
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
