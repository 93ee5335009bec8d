// Requests to one server, and to no other: no proxy is used, and no redirect leads away from it.
#pragma once

#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

#include "agent/net/server_url.h"
#include "agent/remote/url_target.h"
#include "collectors/base/clock.h"
#include "collectors/base/obstacle.h"

namespace profpack {

struct RemoteRequest {
  std::string path;
  std::string query;                // added to the target's own
  std::optional<std::string> body;  // makes it a POST
  Duration window{};                // for which the server is asked to record
  std::size_t most_bytes = 64U << 20;
};

struct RemoteReply {
  long status = 0;
  std::string body;

  [[nodiscard]] bool is_web_page() const;
};

// No whole reply came. The text holds no credentials.
class NoReply : public std::runtime_error {
 public:
  NoReply(Obstacle why, bool is_partial)
      : std::runtime_error(why.reason), obstacle(std::move(why)), has_begun(is_partial) {}

  Obstacle obstacle;
  bool has_begun;
};

class HttpClient {
 public:
  // Throws BadInput.
  HttpClient(UrlTarget target, std::function<bool()> is_cancelled);

  [[nodiscard]] const ServerUrl& url() const { return url_; }

  // After a cancel a window ends at once, and a reply has kGrace to come. Throws NoReply.
  RemoteReply fetch(const RemoteRequest& request);

  // Why a reply whose status is not 200 is no profile.
  [[nodiscard]] Obstacle explain(const RemoteReply& reply) const;

 private:
  [[nodiscard]] bool quotes_a_secret(std::string_view text) const;

  UrlTarget target_;
  ServerUrl url_;
  std::function<bool()> is_cancelled_;
  int given_up_in_a_row_ = 0;
};

}  // namespace profpack
