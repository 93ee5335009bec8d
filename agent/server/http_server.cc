// One thread does all the I/O, so a client that stalls holds only its own connection.
#include <poll.h>

#include <algorithm>
#include <boost/asio/as_tuple.hpp>
#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <list>
#include <map>
#include <thread>

#include "agent/server/access.h"
#include "agent/server/http.h"
#include "agent/server/server_limits.h"

namespace profpack {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using Protocol = asio::generic::stream_protocol;
using Acceptor = asio::basic_socket_acceptor<Protocol>;
using Parser = http::request_parser<http::string_body>;

constexpr auto kAwait = asio::as_tuple(asio::use_awaitable);
constexpr Duration kShortQuiet = 1s;
constexpr Duration kLinger = 1s;
constexpr Duration kHangUpInterval = 100ms;

HttpRequest to_request(http::request<http::string_body> message, const Caller& caller) {
  std::string target{message.target()};
  if (target.starts_with("http://")) target.erase(0, target.find('/', 7));  // as a proxy sends it
  const std::size_t mark = std::min(target.find('?'), target.size());
  return {.caller = caller,
          .method = std::string{message.method_string()},
          .path = target.substr(0, mark),
          .raw_query = target.substr(std::min(mark + 1, target.size())),
          .host = std::string{message[http::field::host]},
          .origin = std::string{message[http::field::origin]},
          .authorization = std::string{message[http::field::authorization]},
          .body = std::move(message.body())};
}

// The reply to a request that could not be read. Empty if the client has gone.
std::optional<HttpResponse> refusal_for(const error_code& error) {
  if (error == http::error::header_limit) {
    return HttpResponse::text("the header is over 64 KiB\n", 431);
  }
  if (error == http::error::body_limit) return HttpResponse::text("the body is over 1 MiB\n", 413);
  const bool is_malformed =
      error.category() == make_error_code(http::error::bad_method).category() &&
      error != http::error::end_of_stream && error != http::error::partial_message;
  if (!is_malformed) return std::nullopt;
  return HttpResponse::text("malformed HTTP: " + error.message() + "\n", 400);
}

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Protocol::socket socket, const HttpService& service)
      : socket_(std::move(socket)), timer_(socket_.get_executor()), service_(service) {}

  // Since when it has been waiting for its client; empty while its client waits for it.
  [[nodiscard]] std::optional<Clock::time_point> stalled_since() const { return stalled_since_; }

  [[nodiscard]] const Caller& caller() const { return caller_; }

  void close() {
    error_code ignored;
    std::ignore = socket_.close(ignored);
    stalled_since_.reset();
  }

  void shut_down() {
    is_last_request_ = true;
    cancel_.request_stop();
    if (is_between_requests_) close();
    if (stalled_since_) expect_progress_within(limits::kStallAtShutdown);
  }

  asio::awaitable<void> serve() {
    while (socket_.is_open() && !is_last_request_) {
      Parser parser;
      if (const error_code error = co_await read(parser)) {
        if (auto refusal = refusal_for(error)) co_await refuse(std::move(*refusal));
        break;
      }
      const bool is_head = parser.get().method() == http::verb::head;
      if (!parser.keep_alive() || parser.get().version() < 11) is_last_request_ = true;
      HttpResponse response = co_await handle(to_request(parser.release(), caller_));
      co_await write(std::move(response), is_head);
    }
    timer_.cancel();
    close();
  }

  // Closing with input unread would reset the connection, and the client might lose the reply.
  asio::awaitable<void> refuse(HttpResponse response) {
    is_last_request_ = true;
    co_await write(std::move(response), false);
    error_code error;
    std::ignore = socket_.shutdown(Protocol::socket::shutdown_send, error);
    expect_progress_within(kLinger);
    while (!error) {
      error = std::get<0>(co_await socket_.async_read_some(buffer_.prepare(4096), kAwait));
    }
    timer_.cancel();
  }

 private:
  asio::awaitable<error_code> read(Parser& parser) {
    parser.header_limit(limits::kHeaderBytes);
    parser.body_limit(limits::kBodyBytes);
    is_between_requests_ = true;
    expect_progress_within(limits::kIdleConnection);
    error_code error =
        std::get<0>(co_await http::async_read_header(socket_, buffer_, parser, kAwait));
    if (!error && !parser.is_done()) {
      expect_progress_within(limits::kStall);
      constexpr std::string_view kGoOn = "HTTP/1.1 100 Continue\r\n\r\n";
      if (parser.get()[http::field::expect] == "100-continue") {
        co_await socket_.async_send(asio::buffer(kGoOn), kAwait);
      }
      error = std::get<0>(co_await http::async_read(socket_, buffer_, parser, kAwait));
    }
    is_between_requests_ = false;
    co_return error;
  }

  asio::awaitable<HttpResponse> handle(HttpRequest request) {
    stalled_since_.reset();
    HttpResponse response;
    bool is_done = false;
    const std::jthread handler{[&, executor = socket_.get_executor()] {
      response = service_.handle(request, cancel_.get_token());
      asio::post(executor, [&] {
        is_done = true;
        timer_.cancel();
      });
    }};
    // Asio cannot wait for a hang-up behind unread input. A client that has only stopped sending
    // looks the same, so the reply is still written.
    while (!is_done) {
      timer_.expires_after(kHangUpInterval);
      co_await timer_.async_wait(kAwait);
      pollfd hang_up{socket_.native_handle(), POLLRDHUP};
      if (!is_done && poll(&hang_up, 1, 0) > 0) cancel_.request_stop();
    }
    co_return response;
  }

  // The length comes first, so a reply that is cut short never passes as complete.
  asio::awaitable<void> write(HttpResponse response, bool is_head) {
    http::response<http::string_body> message{static_cast<http::status>(response.status), 11,
                                              std::move(response.body)};
    for (const auto& [name, value] : response.headers) message.set(name, value);
    message.set("X-Content-Type-Options", "nosniff");
    message.keep_alive(!is_last_request_);
    message.prepare_payload();
    if (is_head) message.body().clear();
    for (http::response_serializer<http::string_body> out{message};
         socket_.is_open() && !out.is_done();) {
      expect_progress_within(cancel_.stop_requested() ? limits::kStallAtShutdown : limits::kStall);
      if (std::get<0>(co_await http::async_write_some(socket_, out, kAwait))) close();
    }
  }

  void expect_progress_within(Duration patience) {
    stalled_since_ = Clock::now();
    timer_.expires_after(patience);
    timer_.async_wait([self = shared_from_this()](const error_code& error) {
      if (!error && self->stalled_since_ && self->timer_.expiry() <= Clock::now()) self->close();
    });
  }

  Protocol::socket socket_;
  asio::steady_timer timer_;
  const HttpService& service_;
  Caller caller_ = identify_caller(socket_.native_handle());
  boost::beast::flat_buffer buffer_{limits::kHeaderBytes + limits::kBodyBytes};

  std::stop_source cancel_;
  std::optional<Clock::time_point> stalled_since_ = Clock::now();
  bool is_between_requests_ = true;
  bool is_last_request_ = false;
};

class Server {
 public:
  Server(std::span<UniqueFd> listeners, const HttpService& service)
      : service_{[this, &service](const HttpRequest& request, std::stop_token stop) {
                   HttpResponse response = service.handle(request, std::move(stop));
                   asio::post(io_, [this] { await_quiet(kShortQuiet); });
                   return response;
                 },
                 service.on_quiet, service.long_quiet} {
    for (UniqueFd& listener : listeners) {
      Acceptor& acceptor = acceptors_.emplace_back(io_, Protocol{AF_UNSPEC, 0}, listener.release());
      asio::co_spawn(io_, accept(acceptor), asio::detached);
    }
  }

  void run(const std::stop_token& stop) {
    const std::stop_callback on_stop{stop, [this] { asio::post(io_, [this] { shut_down(); }); }};
    io_.run();
  }

 private:
  asio::awaitable<void> accept(Acceptor& acceptor) {
    while (acceptor.is_open()) {
      Protocol::socket socket{io_};
      const error_code error = std::get<0>(co_await acceptor.async_accept(socket, kAwait));
      if (!acceptor.is_open()) break;
      if (!error) {
        asio::co_spawn(io_, serve(std::make_shared<Connection>(std::move(socket), service_)),
                       asio::detached);
      } else if (!drop_stalest()) {  // out of descriptors, most likely
        asio::steady_timer pause{io_, 100ms};
        co_await pause.async_wait(kAwait);
      }
    }
  }

  // There are fewer captures than connections, so a full server always has one that is stalled.
  asio::awaitable<void> serve(std::shared_ptr<Connection> connection) {
    if (is_shutting_down_) co_return;
    if (connections_.size() >= limits::kConnections && !drop_stalest()) {
      co_await connection->refuse(HttpResponse::text("the agent has too many connections\n", 503));
      co_return;
    }
    const auto entry = connections_.insert(connections_.end(), connection);
    try {
      co_await connection->serve();
    } catch (const std::exception&) {
      connection->close();  // as when no thread can be started: only this client is lost
    }
    connections_.erase(entry);
  }

  // Of the caller with the most stalled connections, so that nobody loses one to another's flood.
  bool drop_stalest() {
    std::map<std::optional<uid_t>, int> stalled;
    for (const auto& connection : connections_) {
      if (connection->stalled_since()) ++stalled[connection->caller().user];
    }
    const auto stalest = std::ranges::min_element(connections_, {}, [&](const auto& connection) {
      const auto since = connection->stalled_since();
      return std::pair{since ? -stalled[connection->caller().user] : 0, since};
    });
    if (stalest == connections_.end() || !(*stalest)->stalled_since()) return false;
    (*stalest)->close();
    return true;
  }

  void await_quiet(Duration quiet) {
    if (is_shutting_down_) return;
    quiet_timer_.expires_after(quiet);
    quiet_timer_.async_wait([this, quiet](const error_code& error) {
      if (error) return;
      service_.on_quiet();
      if (quiet == kShortQuiet) await_quiet(service_.long_quiet);
    });
  }

  void shut_down() {
    is_shutting_down_ = true;
    quiet_timer_.cancel();
    for (Acceptor& acceptor : acceptors_) acceptor.close();
    for (const auto& connection : connections_) connection->shut_down();
  }

  asio::io_context io_{1};
  HttpService service_;
  std::list<Acceptor> acceptors_;
  std::list<std::shared_ptr<Connection>> connections_;
  asio::steady_timer quiet_timer_{io_};
  bool is_shutting_down_ = false;
};

}  // namespace

void serve_http(std::span<UniqueFd> listeners, const HttpService& service,
                const std::stop_token& stop) {
  Server{listeners, service}.run(stop);
}

}  // namespace profpack
