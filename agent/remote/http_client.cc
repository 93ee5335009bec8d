#include "agent/remote/http_client.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>

#include <algorithm>
#include <set>

#include "agent/net/exchange.h"
#include "collectors/base/io.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/task.h"
#include "collectors/base/text.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

constexpr int kMostRedirects = 3;
constexpr int kMostGivenUp = 2;

// One request on a connection of its own.
class Transfer {
 public:
  Transfer(const UrlTarget& target, const ServerUrl& server, const std::string& url,
           const RemoteRequest& request)
      : request_(request),
        limit_(request.window + target.reply_limit),
        exchange_(connections_, url, request.most_bytes, target.ca_file) {
    exchange_.set(CURLOPT_PROXY, "");
    if (target.unix_socket) exchange_.set(CURLOPT_UNIX_SOCKET_PATH, target.unix_socket->c_str());
    if (target.token) {
      exchange_.set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      exchange_.set(CURLOPT_XOAUTH2_BEARER, target.token->c_str());
    } else if (server.user) {
      exchange_.set(CURLOPT_USERNAME, server.user->c_str());
      exchange_.set(CURLOPT_PASSWORD, server.password.c_str());
    }
    if (request.body) exchange_.set(CURLOPT_POSTFIELDS, request.body->c_str());
    exchange_.set(CURLOPT_SOCKOPTFUNCTION, &note_socket);
    exchange_.set(CURLOPT_SOCKOPTDATA, this);
    exchange_.set(CURLOPT_CLOSESOCKETFUNCTION, &close_socket);
    exchange_.set(CURLOPT_CLOSESOCKETDATA, this);
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  // Empty if it was given up after a cancel.
  std::optional<RemoteReply> run(const std::function<bool()>& is_cancelled) {
    const auto start = Clock::now();
    auto last_uncancelled = start;
    while (exchange_.step()) {
      const auto now = Clock::now();
      if (!is_cancelled()) {
        last_uncancelled = now;
      } else if (request_.window > 0ns) {
        end_window();
      }
      if (now - last_uncancelled > kGrace) return std::nullopt;
      if (now - start > limit_) {
        fail(
            fmt::format("{} after {}", has_begun() ? "the reply was still coming" : "no reply came",
                        exact_duration(limit_)),
            "check that the server is not stuck, and capture again");
      }
    }
    check_result();
    return RemoteReply{exchange_.status(), exchange_.take_body()};
  }

  [[nodiscard]] const char* redirect() const {
    return exchange_.info<char*>(CURLINFO_REDIRECT_URL);
  }

 private:
  [[nodiscard]] bool has_begun() const { return exchange_.status() != 0; }

  // Go stops recording when its client seems to have left, and then sends what it has. Closing
  // only our half of the connection, as HTTP/1.1 allows, lets that arrive.
  void end_window() {
    if (exchange_.info<long>(CURLINFO_REQUEST_SIZE) == 0) return;
    for (const int socket : std::exchange(sockets_, {})) shutdown(socket, SHUT_WR);
  }

  [[noreturn]] void fail(std::string reason, std::string remedy) const {
    throw NoReply{{std::move(reason), std::move(remedy)}, has_begun()};
  }

  void check_result() const {
    const std::string detail = exchange_.error();
    switch (exchange_.result()) {
      case CURLE_OK: return;
      case CURLE_WRITE_ERROR:
        fail("the reply went on past " + exact_size(request_.most_bytes),
             "check that the URL is a profiling server's");
      case CURLE_COULDNT_RESOLVE_HOST: fail("the host's name is unknown", "check the URL");
      case CURLE_COULDNT_CONNECT:
        fail("cannot connect: " +
                 error_text(static_cast<int>(exchange_.info<long>(CURLINFO_OS_ERRNO))),
             "check that the server is running, and listens there");
      case CURLE_OPERATION_TIMEDOUT:
        fail("no connection after " + exact_duration(Exchange::kConnectLimit),
             "check the address, and any firewall; no proxy is used");
      case CURLE_PEER_FAILED_VERIFICATION:
      case CURLE_SSL_CACERT_BADFILE:
        fail(detail, "give the certificate of its authority, as PEM, with --url-ca-file");
      case CURLE_SSL_CONNECT_ERROR: fail(detail, "if the server has no TLS, use http://");
      default: fail("the reply broke off: " + detail, "see the server's log, and capture again");
    }
  }

  static int note_socket(void* transfer, curl_socket_t socket, curlsocktype /*purpose*/) {
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    static_cast<Transfer*>(transfer)->sockets_.insert(socket);
    return CURL_SOCKOPT_OK;
  }

  static int close_socket(void* transfer, curl_socket_t socket) {
    static_cast<Transfer*>(transfer)->sockets_.erase(socket);
    return close(socket);
  }

  const RemoteRequest& request_;
  Duration limit_;
  std::set<int> sockets_;
  // Declared last, since destroying them calls close_socket.
  Connections connections_ = new_connections();
  Exchange exchange_;
};

// The URL is not quoted, since a password in a malformed one cannot be found.
ServerUrl checked_url(const UrlTarget& target) {
  const auto url = ServerUrl::parse(target.url);
  if (!url) {
    throw BadInput{
        "the target is not a well-formed URL; write one like http://localhost:6060, with any "
        "special character of a password as %XX"};
  }
  const auto is_visible = [](unsigned char letter) { return letter > ' ' && letter < 0x7f; };
  if (target.token && (target.token->empty() || !std::ranges::all_of(*target.token, is_visible))) {
    throw BadInput{"the token is empty, or is not one word of ASCII; check --url-token-file"};
  }
  if (target.token && url->user) {
    throw BadInput{"the URL has a user, and there is a token too; give only one of them"};
  }
  return *url;
}

// Keeps the parameters of the target's URL, such as a key, but for `seconds` and `debug`.
std::string merged_query(std::string_view given, std::string query) {
  while (!given.empty()) {
    const std::string_view pair = take_word(given, "&");
    if (pair.empty() || pair.starts_with("seconds=") || pair.starts_with("debug=")) continue;
    if (!query.empty()) query += '&';
    query += pair;
  }
  return query.empty() ? query : "?" + query;
}

}  // namespace

bool RemoteReply::is_web_page() const {
  // A pprof message may start with a line break and a '<' too, but it is no plain text.
  std::string_view text = as_plain_text(body).value_or("");
  return take_word(text, " \t\r\n").starts_with('<');
}

HttpClient::HttpClient(UrlTarget target, std::function<bool()> is_cancelled)
    : target_(std::move(target)),
      url_(checked_url(target_)),
      is_cancelled_(std::move(is_cancelled)) {}

RemoteReply HttpClient::fetch(const RemoteRequest& request) {
  constexpr const char* kLetItFinish = "let the capture finish";
  if (given_up_in_a_row_ >= kMostGivenUp) {
    throw NoReply{{"cancelled, and the server had stopped answering", kLetItFinish}, false};
  }
  std::string place = request.path + merged_query(url_.query, request.query);
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    Transfer transfer{target_, url_, url_.origin() + place, request};
    std::optional<RemoteReply> reply = transfer.run(is_cancelled_);
    given_up_in_a_row_ = reply ? 0 : given_up_in_a_row_ + 1;
    if (!reply) {
      throw NoReply{
          {"no whole reply " + exact_duration(kGrace) + " after the cancel", kLetItFinish}, false};
    }
    if (transfer.redirect() == nullptr) return std::move(*reply);
    const std::optional<ServerUrl> next = ServerUrl::parse(transfer.redirect());
    if (!next || next->origin() != url_.origin()) {
      throw NoReply{{"the server redirects to another host, port or scheme",
                     "see where with curl -i; if you trust that place, give its URL"},
                    true};
    }
    place = next->path + (next->query.empty() ? "" : "?" + next->query);
  }
  throw NoReply{{"the server redirects again and again", "see where with curl -iL"}, true};
}

Obstacle HttpClient::explain(const RemoteReply& reply) const {
  constexpr std::size_t kLongestQuote = 200;
  Obstacle obstacle{fmt::format("the server answered {}", reply.status),
                    "see the server's log, and capture again"};
  std::string_view text = reply.body;
  const std::string_view line = take_word(text, "\r\n");
  if (reply.is_web_page()) {
    obstacle.reason += " with a web page";
  } else if (!line.empty() && !quotes_a_secret(line)) {
    obstacle.reason += ": " + printable(line.substr(0, kLongestQuote));
  }
  if (reply.status == 401 || reply.status == 403) {
    obstacle.remedy = "give a token that may profile with --url-token-file, or turn profiling on";
  } else if (reply.status == 404) {
    obstacle.remedy = "check the URL's path; a Go program must import net/http/pprof";
  } else if (line.find("already in use") != std::string_view::npos) {
    obstacle.remedy = "capture again when the other profiler has finished";
  } else if (line.find("WriteTimeout") != std::string_view::npos) {
    obstacle.remedy = "ask for a shorter window with --cpu or --trace";
  }
  return obstacle;
}

// Some servers repeat the request in their errors.
bool HttpClient::quotes_a_secret(std::string_view text) const {
  std::vector<std::string> secrets{target_.token.value_or(""), url_.password,
                                   url_.user.value_or("")};
  if (url_.user) secrets.emplace_back("Basic ");
  for (std::string_view query = url_.query; !query.empty();) {
    const std::string_view pair = take_word(query, "&");
    secrets.emplace_back(pair.substr(pair.find('=') + 1));
  }
  return std::ranges::any_of(secrets, [&](const std::string& secret) {
    return !secret.empty() && text.find(secret) != std::string_view::npos;
  });
}

}  // namespace profpack
