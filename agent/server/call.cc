#include <fmt/format.h>

#include <algorithm>

#include "agent/capture/capture_contents.h"
#include "agent/report/alarms.h"
#include "agent/report/pack.h"
#include "agent/server/access.h"
#include "agent/server/routes.h"
#include "agent/server/server_limits.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

struct Format {
  std::string_view name;
  Compression compression;
  std::string_view content_type;
};

Format format_named(const std::string& name) {
  for (const Format& format : {Format{"tar", Compression::kNone, "application/x-tar"},
                               Format{"tar.gz", Compression::kGzip, "application/gzip"},
                               Format{"tar.zst", Compression::kZstd, "application/zstd"}}) {
    if (format.name == name) return format;
  }
  throw BadInput{fmt::format("unknown format '{}'; choose from tar, tar.gz, tar.zst", name)};
}

Capture run_within_policy(const Call& call, const std::shared_ptr<Session>& session,
                          Request request_to_run, std::stop_token cancel) {
  Agent& agent = call.agent;
  check_window(request_to_run.cpu_window);
  check_trace_window(request_to_run.trace_window);
  if (request_to_run.may_signal_threads && !agent.policy.allows_signals) {
    throw HttpError{
        403, "--signal-threads can interrupt a sleep, so the agent must be started with it too"};
  }
  if (request_to_run.allows_stops && !agent.policy.allows_stops) {
    throw HttpError{403, "a stop can cut a write short, so the agent must be started with --stop"};
  }
  request_to_run.may_signal_threads = agent.policy.allows_signals;
  request_to_run.allows_stops = agent.policy.allows_stops && !request_to_run.forbids_stops;
  request_to_run.anonymizes = request_to_run.anonymizes || agent.policy.anonymizes;
  request_to_run.may_see = own_processes_of(call.request.caller);
  request_to_run.read_history = call.history_of(*session);
  Capture result = run_pipeline(session, request_to_run, std::move(cancel));
  agent.metrics.count_capture(result);
  agent.statsd.count_profiles(result);
  return result;
}

bool is_callers_own(const Call& call, Session& session) {
  const auto root = session.tree().root().process();
  return root && own_processes_of(call.request.caller)(*root);
}

bool is_agents_own(Agent& agent, Session& session) try {
  return agent.targets.has_served_target() &&
         agent.targets.served().root->pid() == session.tree().root().pid();
} catch (const HttpError&) {
  return false;
}

void raise_alarms(Agent& agent, const manifest::Manifest& manifest) {
  agent.metrics.count_alarms(manifest);
  agent.statsd.count_alarms(manifest);
  for (const Alarm& alarm : alarms_in(manifest)) agent.log_alarm(alarm.text);
}

// The agent's own target is open to every caller, but its arguments and its data are not.
void check_is_own_process(const Call& call, Session& session, std::string_view option) {
  if (is_callers_own(call, session)) return;
  throw HttpError{
      403, fmt::format("{} is for the process's own user, unless the agent is started with it too",
                       option)};
}

void check_may_inject(const Call& call, const InjectSettings& wanted) {
  const std::optional<InjectSettings>& allowed = call.agent.policy.injection;
  if (!allowed || (wanted.despite_seccomp && !allowed->despite_seccomp)) {
    throw HttpError{
        403, fmt::format("--inject{} changes a process, so the agent must be started with it too",
                         wanted.despite_seccomp ? "=force" : "")};
  }
  if (!call.request.caller.user && !call.agent.token) {
    throw HttpError{403, "injecting over TCP needs an agent with --token-file; or use its socket"};
  }
}

}  // namespace

decltype(Request::read_history) Call::history_of(Session& session) const {
  const pid_t root = session.tree().root().pid();
  const auto found = std::ranges::find_if(
      agent.recorders, [&](const Recorder* recorder) { return recorder->is_recording(root); });
  if (found == agent.recorders.end()) return nullptr;
  // An agent that serves a target records no other.
  const HistoryFilter may_see = [caller = request.caller,
                                 is_served = agent.targets.has_served_target()](
                                    pid_t /*pid*/, const Audience& audience) {
    if (caller.user == 0 || (is_served && audience.is_public)) return true;
    return caller.user && caller.user == audience.user &&
           (audience.capabilities & ~caller.capabilities) == 0;
  };
  return [recorder = *found, may_see](const ProcessTree& tree, Past what) {
    return recorder->read(tree, what, may_see);
  };
}

RawProfile Call::collect(const std::shared_ptr<Session>& session, const ProfileKind& kind,
                         Duration window) const {
  Capture capture = run_within_policy(*this, session, request_for(kind, window), stop);
  return only_profile(capture.outcomes);
}

HttpResponse Call::bundle(const TargetSpec& spec, const Request& request_to_run,
                          const std::string& id) const {
  const Format format = format_named(query.last("format").value_or("tar"));
  if (request_to_run.injection) check_may_inject(*this, *request_to_run.injection);
  const CaptureSlots::Slot slot{agent.slots, request.caller, id, stop};
  const auto session = agent.targets.open(request.caller, spec, request_to_run.with_children);
  if (request_to_run.with_args && !agent.policy.with_args) {
    check_is_own_process(*this, *session, "--with-args");
  }
  if (request_to_run.with_data && !agent.policy.with_data) {
    check_is_own_process(*this, *session, "--with-data");
  }
  const bool is_served = is_agents_own(agent, *session);
  const bool has_attachments = is_served && !agent.policy.attachments.empty();
  const bool may_have_them = has_attachments && is_callers_own(*this, *session);
  const bool has_window = request_to_run.cpu_window + request_to_run.trace_window > 0ns;
  if (!has_window) slot.await_turn();
  Capture result = run_within_policy(*this, session, request_to_run, slot.token());
  if (has_window) slot.await_closing_turn();
  agent.statsd.count_bundle_reply();
  if (may_have_them) result.attachments = agent.policy.attachments;
  Contents contents = contents_of(std::move(result), agent.symbols);
  if (has_attachments && !may_have_them) {
    contents.manifest.add_notes(
        "the agent's attachments are left out: only root and the target's user get them, on its "
        "socket");
  }
  if (is_served) raise_alarms(agent, contents.manifest);
  return HttpResponse::attachment(
      write_archive(pack(std::move(contents)).entries, format.compression),
      fmt::format("profiles.{}", format.name), std::string{format.content_type});
}

void check_trace_window(Duration window) {
  if (window > limits::kTrace) {
    throw BadInput{"cannot trace for longer than " + exact_duration(limits::kTrace)};
  }
}

void check_window(Duration window) {
  if (window > limits::kWindow) {
    throw BadInput{"cannot profile for longer than " + exact_duration(limits::kWindow)};
  }
}

}  // namespace profpack
