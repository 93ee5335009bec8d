// Requests and replies as the routes see them, free of Asio and Beast.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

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
  HttpError(unsigned status, const std::string& message, Fields headers = {})
      : std::runtime_error(message), status_(status), headers_(std::move(headers)) {}

  [[nodiscard]] unsigned status() const { return status_; }
  [[nodiscard]] const Fields& headers() const { return headers_; }

 private:
  unsigned status_;
  Fields headers_;
};

}  // namespace profpack
