#include "agent/privacy/pseudonyms.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <cctype>

#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::size_t kShortestWord = 3;
constexpr std::size_t kLongestName = 255;

bool is_alphanumeric(unsigned char letter) { return std::isalnum(letter) != 0; }

bool is_in_path(unsigned char letter) {
  return is_alphanumeric(letter) || letter >= 0x80 ||
         std::string_view{"._-@"}.find(static_cast<char>(letter)) != std::string_view::npos;
}

// Names so common that they identify nobody. Replacing them would garble function names.
bool is_stock_name(std::string_view name) {
  constexpr std::array kNames{"admin",  "app",  "build",  "debian", "default", "dev",
                              "host",   "main", "nobody", "node",   "root",    "runner",
                              "server", "test", "ubuntu", "user",   "worker",  "localhost"};
  return std::ranges::count(kNames, name) > 0;
}

bool is_distinctive(std::string_view name) {
  return name.size() >= kShortestWord && !is_stock_name(name);
}

// A path starts here, as in "/root", "-I/root" or "file:///root", but not in "/srv/root".
bool starts_path(std::string_view text, std::size_t at) {
  return at == 0 || !is_in_path(text[at - 1]) ||
         (at >= 2 && text[at - 2] == '-' && (at == 2 || text[at - 3] == ' '));
}

// Without a digit, it is a name such as add::face.
bool is_telling_address(int family, std::string_view text) {
  in6_addr address{};
  return text.find_first_of("123456789") != std::string_view::npos && text != "::1" &&
         !text.starts_with("127.") && inet_pton(family, std::string{text}.c_str(), &address) == 1;
}

}  // namespace

void Pseudonyms::add_host(std::string_view name) {
  const bool is_address = name.find_first_not_of("0123456789.") == std::string_view::npos;
  const std::string_view first = is_address ? name : name.substr(0, name.find('.'));
  const std::string identity = boost::to_lower_copy(std::string{name});
  for (const std::string_view form : {name, first}) {
    const Entry entry{Kind::kHost, identity, is_distinctive(form)};
    add(std::string{form}, entry);
    add(boost::to_lower_copy(std::string{form}), entry);
    add(boost::to_upper_copy(std::string{form}), entry);
  }
}

void Pseudonyms::add_user(std::string_view name, std::string_view home) {
  const std::string identity{name.empty() ? home : name};
  if (!is_stock_name(name)) add(std::string{name}, {Kind::kUser, identity, is_distinctive(name)});
  while (home.ends_with('/')) home.remove_suffix(1);
  if (home.starts_with('/')) add(std::string{home}, {Kind::kHome, identity, true});
}

void Pseudonyms::add_homes_in(std::string_view text) {
  for (const std::string_view parent : {"/home/", "/Users/"}) {
    for (std::size_t at = text.find(parent); at != std::string_view::npos;
         at = text.find(parent, at + 1)) {
      const std::string_view rest = text.substr(at + parent.size(), kLongestName);
      const std::string_view name{rest.begin(), std::ranges::find_if_not(rest, is_in_path)};
      if (name.empty() || name.starts_with('.')) continue;
      add_user(name, text.substr(at, parent.size() + name.size()));
    }
  }
}

void Pseudonyms::add_addresses_in(std::string_view text) {
  const auto is_in_address = [](char letter) {
    return is_alphanumeric(letter) || letter == '.' || letter == ':';
  };
  while (!text.empty()) {
    std::string_view run{text.begin(), std::ranges::find_if_not(text, is_in_address)};
    text.remove_prefix(std::min(run.size() + 1, text.size()));
    run = run.substr(0, run.find_last_not_of(".:") + 1);
    if (run.find('.') == std::string_view::npos) {
      if (is_telling_address(AF_INET6, run)) add_host(run);
      continue;
    }
    for (const std::string_view part : words_of(run, ":")) {
      if (is_telling_address(AF_INET, part)) add_host(part);
    }
  }
}

std::string Pseudonyms::replace_in(std::string_view text) {
  std::string result;
  for (std::size_t at = 0; at < text.size();) {
    const auto* match = match_at(text, at);
    if (match == nullptr) {
      result += text[at++];
      continue;
    }
    result += stand_in_for(match->second);
    at += match->first.size();
  }
  return result;
}

void Pseudonyms::add(std::string spelling, const Entry& entry) {
  if (spelling.empty() || spelling.size() > 2 * kLongestName) return;
  longest_ = std::max(longest_, spelling.size());
  entries_.try_emplace(std::move(spelling), entry);
}

// The longest known spelling that starts at `start`, or null.
const std::pair<const std::string, Pseudonyms::Entry>* Pseudonyms::match_at(
    std::string_view text, std::size_t start) const {
  if (start > 0 && is_alphanumeric(text[start - 1]) && text[start] != '/') return nullptr;
  const std::pair<const std::string, Entry>* best = nullptr;
  for (std::size_t end = start + 1; end <= std::min(text.size(), start + longest_); ++end) {
    if (end < text.size() && is_alphanumeric(text[end])) continue;
    const std::string_view spelling = text.substr(start, end - start);
    const auto found = entries_.lower_bound(spelling);
    if (found == entries_.end() || !found->first.starts_with(spelling)) break;
    if (found->first != spelling) continue;
    const Entry& entry = found->second;
    const bool ends_name = end == text.size() || !is_in_path(text[end]);
    const bool is_nested = spelling.rfind('/') > 0;  // /home/x is a home wherever it is mounted
    if (entry.kind == Kind::kHome ? ends_name && (is_nested || starts_path(text, start))
                                  : entry.is_word || (start == 0 && end == text.size())) {
      best = &*found;
    }
  }
  return best;
}

std::string Pseudonyms::stand_in_for(const Entry& entry) {
  auto& numbers = entry.kind == Kind::kHost ? host_numbers_ : user_numbers_;
  const std::size_t number = numbers.try_emplace(entry.identity, numbers.size() + 1).first->second;
  if (entry.kind == Kind::kHost) return fmt::format("host-{}", number);
  return fmt::format("{}user-{}", entry.kind == Kind::kHome ? "/home/" : "", number);
}

}  // namespace profpack
