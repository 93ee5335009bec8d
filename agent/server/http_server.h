#pragma once

#include <functional>
#include <span>
#include <stop_token>

#include "agent/server/http.h"
#include "collectors/base/io.h"

namespace profpack {

struct HttpService {
  // Runs on a thread of its own and may block. The token is stopped when the client goes away or
  // the server shuts down. It must not throw.
  std::function<HttpResponse(const HttpRequest&, std::stop_token)> handle;

  // Called soon after the last request has ended, and once more after `long_quiet`.
  std::function<void()> on_quiet;
  std::chrono::nanoseconds long_quiet;
};

// Serves HTTP/1.1 on listening sockets until `stop`. It then closes them, cancels the requests in
// progress, and returns when their replies have been sent.
void serve_http(std::span<UniqueFd> listeners, const HttpService& service,
                const std::stop_token& stop);

}  // namespace profpack
