// Requests, replies and the HTTP server as the routes see them, free of Asio and Beast.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "collectors/base/io.h"

namespace profpack {

using Fields = std::vector<std::pair<std::string, std::string>>;

struct Caller {
  std::optional<uid_t> user;  // none over TCP
  std::uint64_t capabilities = 0;
  std::string address;  // over TCP, without the port

  auto operator<=>(const Caller&) const = default;
};

// The parameters of a URL.
class Query {
 public:
  Query() = default;
  explicit Query(std::string_view encoded);

  [[nodiscard]] const Fields& fields() const { return fields_; }
  [[nodiscard]] std::vector<std::string> all(std::string_view key) const;
  [[nodiscard]] std::optional<std::string> first(std::string_view key) const;
  [[nodiscard]] std::optional<std::string> last(std::string_view key) const;

  void add(std::string key, std::string value) {
    fields_.emplace_back(std::move(key), std::move(value));
  }
  [[nodiscard]] std::string encoded() const;

 private:
  Fields fields_;
};

struct HttpRequest {
  Caller caller;
  std::string method;
  std::string path;
  std::string raw_query;
  std::string host;
  std::string origin;
  std::string authorization;
  std::string body;
};

struct HttpResponse {
  unsigned status = 200;
  Fields headers;
  std::string body;
  std::shared_ptr<const void> room;  // counts the body until it has been sent

  static HttpResponse text(std::string body, unsigned status = 200);
  static HttpResponse json(std::string body, unsigned status = 200);
  static HttpResponse attachment(std::string body, std::string_view file_name,
                                 std::string content_type = "application/octet-stream");
};

class HttpError : public std::runtime_error {
 public:
  HttpError(unsigned code, const std::string& message, Fields fields = {})
      : std::runtime_error(message), status(code), headers(std::move(fields)) {}

  unsigned status;
  Fields headers;
};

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
