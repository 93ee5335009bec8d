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

// The IPv4 address that `text` starts with, as in 10.9.8.7.5432, but not in the OID 1.3.6.1.4.1.
std::string_view leading_v4(std::string_view text) {
  std::size_t end = 0;
  for (int dots = 0; dots < 4 && end < text.size(); ++dots) end = text.find('.', end + 1);
  const std::string_view address = text.substr(0, end);
  const std::string_view rest = text.substr(address.size());
  const bool is_longer_number = std::ranges::count(rest, '.') > 1 &&
                                rest.find_first_not_of("0123456789.") == std::string_view::npos;
  return !is_longer_number && is_telling_address(AF_INET, address) ? address : "";
}

// One that parts an address from its label or its port, unlike those of a C++ name.
bool is_lone_colon(std::string_view text, std::size_t at) {
  return text[at] == ':' && !text.substr(at + 1).starts_with(':') &&
         !text.substr(0, at).ends_with(':');
}

// The longest IPv6 address that `text` starts with. One that maps an IPv4 address is left to that.
std::string_view leading_v6(std::string_view text) {
  const std::string_view head = text.substr(0, INET6_ADDRSTRLEN);
  if (std::ranges::count(head, ':') < 2) return {};
  if (head.starts_with("::ffff:") && head.find('.') != std::string_view::npos) return {};
  for (std::size_t end = head.size(); end > 0; --end) {
    if (end < text.size() && text[end] != '.' && !is_lone_colon(text, end)) continue;
    if (is_telling_address(AF_INET6, text.substr(0, end))) return text.substr(0, end);
  }
  return {};
}

// Not what follows the @ in memcpy@GLIBC_2.14 or getty@tty1.service.
bool is_mail_domain(std::string_view name) {
  constexpr std::array kUnits{"mount", "scope", "service", "slice", "socket", "target", "timer"};
  const std::string_view top = name.substr(name.rfind('.') + 1);
  return top.size() >= 2 && top.size() < name.size() && std::ranges::count(kUnits, top) == 0 &&
         std::ranges::all_of(top, [](unsigned char letter) { return std::isalpha(letter) != 0; });
}

}  // namespace

void Pseudonyms::add_host(std::string_view name) {
  const bool is_address = name.find_first_not_of("0123456789.") == std::string_view::npos;
  const std::string_view first = is_address ? name : name.substr(0, name.find('.'));
  const std::string identity = boost::to_lower_copy(std::string{name});
  for (const std::string_view form : {name, first}) {
    add_in_any_case(form, {Kind::kHost, identity, is_distinctive(form)});
  }
}

void Pseudonyms::add_host_of_url(std::string_view name) {
  while (name.ends_with('.')) name.remove_suffix(1);
  if (!is_distinctive(name)) return;
  const bool is_plain = name.find_first_of(".:") == std::string_view::npos;
  add_in_any_case(name, {Kind::kHost, boost::to_lower_copy(std::string{name}), true, is_plain});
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
  add_mail_addresses_in(text);
  const auto is_in_address = [](char letter) {
    return is_alphanumeric(letter) || letter == '.' || letter == ':';
  };
  while (!text.empty()) {
    std::string_view run{text.begin(), std::ranges::find_if_not(text, is_in_address)};
    text.remove_prefix(std::min(run.size() + 1, text.size()));
    run = run.substr(0, run.find_last_not_of(".:") + 1);
    for (std::size_t at = 0; at < run.size(); ++at) {
      if (at > 0 && run[at - 1] != '.' && !is_lone_colon(run, at - 1)) continue;
      const std::string_view address = leading_v6(run.substr(at));
      if (!address.empty()) add_host_of_url(address);
      at += address.size();
    }
    for (const std::string_view part : words_of(run, ":")) {
      if (const std::string_view address = leading_v4(part); !address.empty()) add_host(address);
    }
  }
}

// An address is replaced as a whole, since its name may be a word such as "info".
void Pseudonyms::add_mail_addresses_in(std::string_view text) {
  const auto is_in_part = [](char letter) {
    return letter != '@' && (is_in_path(letter) || letter == '+');
  };
  for (std::size_t sign = text.find('@'); sign != std::string_view::npos;
       sign = text.find('@', sign + 1)) {
    std::size_t start = sign;
    while (start > 0 && is_in_part(text[start - 1])) --start;
    const std::string_view rest = text.substr(sign + 1);
    std::string_view domain{rest.begin(), std::ranges::find_if_not(rest, is_in_part)};
    domain = domain.substr(0, domain.find_last_not_of(".-") + 1);
    if (start == sign || text.substr(0, start).ends_with("://") || !is_mail_domain(domain))
      continue;
    add_user(text.substr(start, sign + 1 - start + domain.size()), {});
    add_host_of_url(domain);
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
  Entry& known = entries_.try_emplace(std::move(spelling), entry).first->second;
  if (known.is_only_in_urls && !entry.is_only_in_urls) known = entry;
}

void Pseudonyms::add_in_any_case(std::string_view spelling, const Entry& entry) {
  add(std::string{spelling}, entry);
  add(boost::to_lower_copy(std::string{spelling}), entry);
  add(boost::to_upper_copy(std::string{spelling}), entry);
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
    const std::string_view before = text.substr(0, start);
    if (entry.is_only_in_urls && !before.ends_with("://") && !before.ends_with('@')) continue;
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
