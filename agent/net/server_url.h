#pragma once

#include <optional>
#include <string>
#include <string_view>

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

// Leaves only letters, digits, "-._~" and `kept` as they are, exactly as S3 does when it signs.
std::string percent_encoded(std::string_view text, std::string_view kept = "");
// Also takes a plus for a space, as queries and S3's listings write it.
std::string percent_decoded(std::string_view text);

}  // namespace profpack
