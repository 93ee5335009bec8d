#include "agent/server/agent_client.h"

#include <fmt/format.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <future>
#include <random>

#include "agent/formats/json.h"
#include "agent/net/listeners.h"
#include "agent/server/api_parameters.h"
#include "agent/server/http.h"
#include "collectors/base/obstacle.h"
#include "proto/api.pb.h"

namespace profpack {
namespace {

namespace http = boost::beast::http;

constexpr std::uint64_t kMaxReplyBytes = std::uint64_t{2} << 30;
constexpr Duration kCancelInterval = 20ms;

struct ParameterWriter {
  Query& query;

  void operator()(const char* name, const std::optional<std::string>& value) const {
    if (value) query.add(name, *value);
  }
  void operator()(const char* name, const std::vector<std::string>& values) const {
    for (const std::string& value : values) query.add(name, value);
  }
  void operator()(const char* name, std::optional<uid_t> user) const {
    if (user) query.add(name, std::to_string(*user));
  }
  void operator()(const char* name, bool flag) const {
    if (flag) query.add(name, "1");
  }
};

Query query_for(TargetSpec target) {
  if (target.pidfile) target.pid_or_name = std::to_string(read_pidfile(*target.pidfile));
  Query query;
  for_each_parameter(target, ParameterWriter{query});
  return query;
}

std::string body_of(HttpResponse response) {
  if (response.status == 200) return std::move(response.body);
  api::Error error;
  if (response.body.starts_with('{')) parse_json(response.body, error);
  if (error.message().empty()) {
    throw std::runtime_error{fmt::format(
        "the reply has status {}; check that the socket is a profpack agent's", response.status)};
  }
  if (response.status == 400) throw BadInput{error.message()};
  throw std::runtime_error{error.message()};
}

HttpResponse ask(const std::string& socket_path, std::string_view method, const std::string& url) {
  unix_address(socket_path);
  boost::asio::io_context io;
  boost::asio::local::stream_protocol::socket socket{io};
  boost::system::error_code error;
  if (socket.connect({socket_path}, error)) {
    const bool is_denied = error == boost::asio::error::access_denied;
    throw std::runtime_error{
        fmt::format("cannot reach the agent at {}: {}; {}", socket_path, error.message(),
                    is_denied ? "it needs --socket-group or --socket-mode to let you in"
                              : "start one with profpack serve")};
  }

  http::request<http::empty_body> request{http::string_to_verb(method), url, 11};
  request.set(http::field::host, "localhost");
  request.prepare_payload();
  boost::beast::flat_buffer buffer;
  http::response_parser<http::string_body> reply;
  reply.body_limit(kMaxReplyBytes);
  http::write(socket, request, error);
  if (!error) http::read(socket, buffer, reply, error);
  if (error) {
    throw std::runtime_error{fmt::format(
        "the agent's reply broke off: {}; see its log, and try again", error.message())};
  }
  return {reply.get().result_int(), {}, std::move(reply.get().body())};
}

}  // namespace

Bundle capture_by_agent(const std::string& socket_path, const TargetSpec& target,
                        RequestOptions options, const std::stop_token& cancel) {
  const std::string id = fmt::format("{}-{:x}", getpid(), std::random_device{}());
  Query query = query_for(target);
  for_each_parameter(options, ParameterWriter{query});
  query.add("id", id);
  auto reply = std::async(std::launch::async, [&] {
    return ask(socket_path, "POST", "/v1/captures?" + query.encoded());
  });

  // The cancel may overtake the request, so it is sent until the agent knows the id.
  for (bool is_cancelled = false;
       !is_cancelled && reply.wait_for(kCancelInterval) != std::future_status::ready;) {
    try {
      is_cancelled =
          cancel.stop_requested() && ask(socket_path, "DELETE", "/v1/captures/" + id).status == 200;
    } catch (const std::runtime_error&) {
      break;  // an agent that has closed its socket is ending the capture itself
    }
  }
  return read_bundle(body_of(reply.get()));
}

api::Rates change_rates_by_agent(const std::string& socket_path, const TargetSpec& target,
                                 RateOptions change, bool with_children) {
  Query query = query_for(target);
  for_each_parameter(change, ParameterWriter{query});
  ParameterWriter{query}("no_children", !with_children);
  api::Rates rates;
  parse_json(body_of(ask(socket_path, "POST", "/v1/rates?" + query.encoded())), rates);
  return rates;
}

}  // namespace profpack
