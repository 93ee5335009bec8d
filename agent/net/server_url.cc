#include "agent/net/server_url.h"

#include "agent/net/libcurl.h"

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

}  // namespace profpack
