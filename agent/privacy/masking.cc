#include "agent/privacy/masking.h"

#include <algorithm>
#include <boost/algorithm/string/find.hpp>
#include <cctype>
#include <utility>

#include "agent/privacy/secret_marks.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::string_view kSpace = " \t\n";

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

}  // namespace profpack
