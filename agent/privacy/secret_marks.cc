#include "agent/privacy/secret_marks.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/predicate.hpp>
#include <cctype>
#include <cstdint>
#include <string>
#include <vector>

namespace profpack {
namespace {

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

}  // namespace

bool is_name_of_secret(std::string_view name) {
  return std::ranges::any_of(words_in(name), is_secret_word);
}

bool is_label_of_secret(std::string_view text) {
  const std::vector<std::string> words = words_in(text);
  const auto label =
      std::ranges::find_if(words, [](const auto& word) { return word == "name" || word == "key"; });
  return label != words.end() && std::any_of(label + 1, words.end(), is_secret_word);
}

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

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view other) {
    return word.size() == other.size() && boost::iequals(word, other);
  });
}

}  // namespace profpack
