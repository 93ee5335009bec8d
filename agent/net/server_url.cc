#include "agent/net/server_url.h"

#include <fmt/format.h>

#include "agent/net/libcurl.h"
#include "collectors/base/text.h"

namespace profpack {

std::optional<ServerUrl> ServerUrl::parse(const std::string& text) {
  const Libcurl& curl = libcurl();
  const auto handle = own(curl.url(), curl.url_cleanup);
  if (curl.url_set(handle.get(), CURLUPART_URL, text.c_str(), 0) != CURLUE_OK) return std::nullopt;
  const auto part = [&](CURLUPart which, unsigned flags = 0) -> std::optional<std::string> {
    char* value = nullptr;
    if (curl.url_get(handle.get(), which, &value, flags) != CURLUE_OK) return std::nullopt;
    return std::string{own(value, curl.free).get()};
  };
  ServerUrl url{.scheme = part(CURLUPART_SCHEME).value_or(""),
                .host = part(CURLUPART_HOST).value_or(""),
                .port = part(CURLUPART_PORT, CURLU_DEFAULT_PORT).value_or(""),
                .path = part(CURLUPART_PATH).value_or("/"),
                .query = part(CURLUPART_QUERY).value_or(""),
                .user = part(CURLUPART_USER, CURLU_URLDECODE),
                .password = part(CURLUPART_PASSWORD, CURLU_URLDECODE).value_or("")};
  if ((url.scheme != "http" && url.scheme != "https") || url.host.empty()) return std::nullopt;
  for (char& letter : url.host) letter = static_cast<char>(std::tolower(letter));
  return url;
}

std::string percent_encoded(std::string_view text, std::string_view kept) {
  std::string result;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_plain = std::isalnum(byte) != 0 || letter == '-' || letter == '.' ||
                          letter == '_' || letter == '~' || kept.find(letter) < kept.size();
    result += is_plain ? std::string{letter} : fmt::format("%{:02X}", byte);
  }
  return result;
}

std::string percent_decoded(std::string_view text) {
  std::string result;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool is_escape = text[at] == '%' && at + 2 < text.size();
    const auto byte = parse_number<std::uint8_t>(is_escape ? text.substr(at + 1, 2) : "", 16);
    const char plain = text[at] == '+' ? ' ' : text[at];
    result += byte ? static_cast<char>(*byte) : plain;
    if (byte) at += 2;
  }
  return result;
}

}  // namespace profpack
