// The routes, and what they share. Each throws HttpError, BadInput or Unavailable, which the router
// turns into the error form of its family.
#pragma once

#include <mutex>
#include <stop_token>
#include <string_view>

#include "agent/capture/pipeline.h"
#include "agent/server/capture_slots.h"
#include "agent/server/http.h"
#include "agent/server/recorder.h"
#include "agent/server/targets.h"
#include "agent/telemetry/metrics.h"
#include "agent/telemetry/statsd.h"
#include "collectors/symbols/symbol_cache.h"

namespace profpack {

struct AgentPolicy {
  bool with_children = true;
  bool with_args = false;
  bool allows_stops = false;
  bool allows_signals = false;
  std::optional<uid_t> user;  // of the target
  bool anonymizes = false;
  std::optional<InjectSettings> injection;
  bool with_data = false;
  std::vector<Attachment> attachments;  // to bundles of its own target

  // What the options of the agent's own command allow its callers.
  static AgentPolicy allowing(const Request& request, std::optional<uid_t> user = {}) {
    return {request.with_children,
            request.with_args,
            request.allows_stops,
            request.may_signal_threads,
            user,
            request.anonymizes,
            request.injection,
            request.with_data,
            request.attachments};
  }
};

// What callers over TCP must show, if anything. Thread-safe.
class Token {
 public:
  explicit Token(std::optional<std::string> secret) : secret_(std::move(secret)) {}

  explicit operator bool() const { return get().has_value(); }
  [[nodiscard]] std::optional<std::string> get() const {
    const std::scoped_lock lock{mutex_};
    return secret_;
  }
  void set(std::string secret) {
    const std::scoped_lock lock{mutex_};
    secret_ = std::move(secret);
  }

 private:
  mutable std::mutex mutex_;
  std::optional<std::string> secret_;
};

struct Agent {
  Agent(TargetSpec target, AgentPolicy agent_policy, std::optional<std::string> tcp_token)
      : policy(std::move(agent_policy)),
        token(std::move(tcp_token)),
        targets(std::move(target), policy.with_children, policy.user) {}

  const AgentPolicy policy;
  Token token;
  const Clock::time_point start = Clock::now();
  Targets targets;
  SymbolCache symbols;
  ReplyRoom replies{"replies unread", "read them, or close their connections"};
  ReplyRoom baselines{"first snapshots of deltas", "wait for one to end"};
  CaptureSlots slots{replies};
  Metrics metrics;
  Statsd statsd;
  std::function<void(std::string_view)> log_alarm = [](std::string_view) {};
  std::vector<Recorder*> recorders;  // set before it serves; they outlast its requests
};

// One request on its way through a route.
struct Call {
  Agent& agent;
  const HttpRequest& request;
  Query query;
  std::stop_token stop;
  TargetSpec target;      // from /pid/PID/; otherwise empty
  std::string_view rest;  // of the path, after the route's own part

  // What this caller may have of that session's history. Null if the agent keeps none.
  [[nodiscard]] decltype(Request::read_history) history_of(Session& session) const;

  // One profile, within the agent's limits and policy.
  [[nodiscard]] RawProfile collect(const std::shared_ptr<Session>& session, const ProfileKind& kind,
                                   Duration window = {}) const;

  // The whole way from a request to a reply with a bundle, packed as the parameter `format` says.
  [[nodiscard]] HttpResponse bundle(const TargetSpec& spec, const Request& request_to_run,
                                    const std::string& id) const;
};

HttpResponse route(Agent& agent, const HttpRequest& request, std::stop_token stop);

// Go's net/http/pprof, and InfluxDB's `all`.
HttpResponse pprof_index(const Call& call);
HttpResponse pprof_all(const Call& call);
HttpResponse pprof_cmdline(const Call& call);
HttpResponse pprof_profile(const Call& call);
HttpResponse pprof_trace(const Call& call);
HttpResponse pprof_symbol(const Call& call);
HttpResponse pprof_lookup(const Call& call);

// profpack's own.
HttpResponse api_capture(const Call& call);
HttpResponse api_cancel(const Call& call);
HttpResponse api_rates(const Call& call);
HttpResponse api_status(const Call& call);

// These throw BadInput past the limit.
void check_window(Duration window);
void check_trace_window(Duration window);

}  // namespace profpack
