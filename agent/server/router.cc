#include <algorithm>
#include <array>

#include "agent/formats/json.h"
#include "agent/server/access.h"
#include "agent/server/routes.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"
#include "proto/api.pb.h"

namespace profpack {
namespace {

enum class ErrorForm : std::uint8_t { kGo, kJson };

struct Route {
  std::string_view path;  // one that ends in * takes any rest
  std::string_view methods;
  HttpResponse (*handle)(const Call&);
  ErrorForm errors = ErrorForm::kGo;
};

// Relative, so that it holds under /pid/PID and behind a proxy.
HttpResponse to_index(const Call& call) {
  const std::string& path = call.request.path;
  HttpResponse response = HttpResponse::text("the index is at debug/pprof/\n", 307);
  response.headers.emplace_back("Location", path.ends_with('/') ? "debug/pprof/" : "pprof/");
  return response;
}

HttpResponse health(const Call& /*call*/) { return HttpResponse::text("ok\n"); }

HttpResponse metrics(const Call& call) {
  return {200,
          {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}},
          call.agent.metrics.render(call.agent.slots.in_use(), call.agent.symbols.bytes())};
}

HttpResponse not_found(const Call& /*call*/) {
  throw HttpError{404, "no such route; the index is at /debug/pprof/"};
}

constexpr std::string_view kRead = "GET, HEAD";
constexpr std::string_view kAny;
constexpr std::array kRoutes{
    Route{"/", kRead, to_index},
    Route{"/debug/pprof", kRead, to_index},
    Route{"/debug/pprof/", kRead, pprof_index},
    Route{"/debug/pprof/all", kRead, pprof_all, ErrorForm::kJson},
    Route{"/debug/pprof/cmdline", kRead, pprof_cmdline},
    Route{"/debug/pprof/profile", kRead, pprof_profile},
    Route{"/debug/pprof/symbol", "GET, HEAD, POST", pprof_symbol},
    Route{"/debug/pprof/trace", kRead, pprof_trace},
    Route{"/debug/pprof/*", kRead, pprof_lookup},
    Route{"/v1/captures", "POST", api_capture, ErrorForm::kJson},
    Route{"/v1/captures/*", "DELETE", api_cancel, ErrorForm::kJson},
    Route{"/v1/rates", "GET, HEAD, POST", api_rates, ErrorForm::kJson},
    Route{"/v1/status", kRead, api_status, ErrorForm::kJson},
    Route{"/v1/*", kAny, not_found, ErrorForm::kJson},
    Route{"/healthz", kRead, health},
    Route{"/metrics", kRead, metrics},
    Route{"*", kAny, not_found},
};

const Route& match(Call& call) {
  constexpr std::string_view kPidPrefix = "/pid/";
  std::string_view path = call.request.path;
  if (path.starts_with(kPidPrefix)) {
    path.remove_prefix(kPidPrefix.size());
    call.target.pid_or_name = take_word(path, "/");
    if (!call.target.is_pid() || (path != "/" && !path.starts_with("/debug/"))) {
      return kRoutes.back();
    }
  }
  return *std::ranges::find_if(kRoutes, [&](const Route& route) {
    const std::string_view stem = route.path.substr(0, route.path.find('*'));
    call.rest = path.substr(std::min(stem.size(), path.size()));
    return path.starts_with(stem) && (call.rest.empty() || stem != route.path);
  });
}

bool allows(std::string_view methods, std::string_view method) {
  if (methods == kAny) return true;
  while (!methods.empty()) {
    if (take_word(methods, ", ") == method) return true;
  }
  return false;
}

// InfluxDB's names for them.
std::string error_code(unsigned status) {
  switch (status) {
    case 400: return "invalid";
    case 401: return "unauthorized";
    case 403: return "forbidden";
    case 404: return "not found";
    case 405: return "method not allowed";
    case 409: return "conflict";
    case 429: return "too many requests";
    case 503: return "unavailable";
    default: return "internal error";
  }
}

HttpResponse to_response(const HttpError& error, ErrorForm form) {
  HttpResponse response = HttpResponse::text(printable(error.what()) + "\n", error.status);
  if (form == ErrorForm::kGo) {
    response.headers.emplace_back("X-Go-Pprof", "1");
  } else {
    api::Error body;
    body.set_code(error_code(error.status));
    body.set_message(printable(error.what()));
    response = HttpResponse::json(to_json(body, false), error.status);
    response.headers.emplace_back("X-Platform-Error-Code", body.code());
  }
  response.headers.insert(response.headers.end(), error.headers.begin(), error.headers.end());
  return response;
}

HttpResponse answer(const Route& route, const Call& call) {
  try {
    // A health check has neither a token nor a fixed Host, and its reply reveals nothing.
    if (!call.request.caller.user && route.handle != health) {
      check_network_request(call.request, call.agent.token.get());
    }
    if (!allows(route.methods, call.request.method)) {
      throw HttpError{405, "Method Not Allowed", {{"Allow", std::string{route.methods}}}};
    }
    HttpResponse response = route.handle(call);
    response.room = call.agent.replies.take(call.request.caller, response.body.size());
    return response;
  } catch (const HttpError& error) {
    return to_response(error, route.errors);
  } catch (const BadInput& error) {
    return to_response({400, error.what()}, route.errors);
  } catch (const Forbidden& error) {
    return to_response({403, error.what()}, route.errors);
  } catch (const std::exception& error) {
    return to_response({500, error.what()}, route.errors);
  }
}

}  // namespace

HttpResponse route(Agent& agent, const HttpRequest& request, std::stop_token stop) {
  Call call{agent, request, Query{request.raw_query}, std::move(stop)};
  const Route& found = match(call);
  HttpResponse response = answer(found, call);
  agent.metrics.count_request(found.path, response.status);
  return response;
}

}  // namespace profpack
