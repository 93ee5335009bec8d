#pragma once

#include <optional>
#include <string>

namespace profpack {

// A URL, with the parts that may be secret kept apart.
struct ServerUrl {
  std::string scheme;
  std::string host;  // an IPv6 address has its brackets
  std::string port;
  std::string path;
  std::string query;
  std::optional<std::string> user;
  std::string password;

  // Empty unless it is a well-formed http or https URL.
  static std::optional<ServerUrl> parse(const std::string& text);

  [[nodiscard]] std::string origin() const { return scheme + "://" + host + ":" + port; }
};

}  // namespace profpack
