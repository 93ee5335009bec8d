// agent/remote: captures servers that profile themselves, by Go's or gperftools' HTTP routes.
#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "agent/bundle/contents.h"
#include "agent/capture/request.h"

namespace profpack {

struct UrlTarget {
  std::string url;
  std::optional<std::string> unix_socket;  // to connect to, instead of the URL's host
  std::optional<std::string> token;        // the bearer token itself
  std::optional<std::string> ca_file;      // instead of the system's certificates
  Duration reply_limit = 30s;              // for each whole reply, beyond its window
};

// Whether a TARGET starts with http:// or https://.
bool is_url(std::string_view target);

// Without credentials or a query, and so fit for a log. Throws BadInput if it is malformed.
std::string public_url(const UrlTarget& target);

// Throws BadInput for a malformed target, and std::runtime_error if nothing answers. Any other
// trouble, and a cancel, is told in the manifest.
Contents capture_url(const UrlTarget& target, const Request& request, std::stop_token stop);

}  // namespace profpack
