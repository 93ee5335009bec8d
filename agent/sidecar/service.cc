#include "agent/sidecar/service.h"

#include <fmt/format.h>
#include <malloc.h>

#include "agent/capture/capture_contents.h"
#include "agent/capture/symbol_prefetch.h"
#include "agent/encoding/profile_encoder.h"
#include "agent/library/sidecar_protocol.h"
#include "agent/report/pack.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/task.h"

namespace profpack {
namespace {

constexpr Duration kLongestWindow = 24h * 365 * 100;  // longer ones would overflow the clock
constexpr Duration kLastReplies = 1s;

const std::string& word(const Words& request, std::size_t index) {
  if (index >= request.size()) throw BadInput{"the request lacks an argument"};
  return request[index];
}

std::int64_t number(const Words& request, std::size_t index) {
  const auto value = parse_number<std::int64_t>(word(request, index));
  if (!value || *value < 0) throw BadInput{"the request has a malformed number"};
  return *value;
}

Duration duration(const Words& request, std::size_t index) {
  return std::min(Duration{number(request, index)}, kLongestWindow);
}

[[noreturn]] void throw_not_found(const std::string& name) {
  throw CallFailure{PROFPACK_NOT_FOUND, "Pprof profile not found " + name};
}

const ProfileKind& kind_named(const std::string& name) {
  const ProfileKind* kind = find_profile_kind(name);
  if (kind == nullptr) throw_not_found(name);
  return *kind;
}

}  // namespace

std::string Service::answer(const Words& request, const std::stop_token& stop) try {
  const std::string& verb = word(request, 0);
  if (verb == protocol::kLookup) return lookup(word(request, 1), word(request, 2), stop);
  if (verb == protocol::kWindow) return window(request, stop);
  if (verb == protocol::kBundle) return bundle(request, stop);
  if (verb == protocol::kTake) return take(request, stop);
  if (verb == protocol::kListen) return listen(request);
  if (verb == protocol::kOpen) {
    open(request);
  } else if (verb == protocol::kClose) {
    close(request);
  } else {
    throw BadInput{fmt::format("profpack {} is older than libprofpack; install the two together",
                               profpack_version())};
  }
  return {};
} catch (const Forbidden&) {
  throw Unavailable{
      "the sidecar may not inspect this process, which has changed user or is not dumpable",
      "make a call while it is still root, or call prctl(PR_SET_DUMPABLE, 1)"};
}

// Made on demand, so that a host which may not be inspected is told so.
Agent& Service::agent() {
  const std::scoped_lock lock{mutex_};
  if (!agent_)
    agent_ = std::make_shared<Agent>(host_, AgentPolicy{.with_children = false}, std::nullopt);
  return *agent_;
}

// A session that nobody else uses. The host is shown no descendant that has more rights than it.
std::shared_ptr<Session> Service::own_session(bool with_children) {
  return Targets{host_, with_children, std::nullopt}.open_served();
}

Capture Service::capture(Request request, const std::stop_token& stop) {
  Agent& shared = agent();
  const auto session = request.with_children ? own_session(true) : shared.targets.open({}, {});
  const SymbolPrefetch prefetch{session, {agent_, &shared.symbols}, request};
  return run_pipeline(session, request, stop);
}

std::string Service::lookup(const std::string& name, const std::string& debug,
                            const std::stop_token& stop) {
  if (kind_named(name).has_window()) throw_not_found(name);
  const HttpRequest from_host;
  Call call{.agent = agent(), .request = from_host, .stop = stop, .rest = name};
  call.query.add("debug", debug);
  return pprof_lookup(call).body;
}

std::string Service::window(const Words& request, const std::stop_token& stop) {
  Request wanted = request_for(kind_named(word(request, 1)), duration(request, 2));
  wanted.with_children = false;
  Capture result = capture(std::move(wanted), stop);
  return profile_file(only_profile(result.outcomes), agent().symbols);
}

std::string Service::bundle(const Words& request, const std::stop_token& stop) {
  const std::int64_t flags = number(request, 3);
  Request wanted = make_request({.no_children = (flags & PROFPACK_BUNDLE_WITH_CHILDREN) == 0,
                                 .with_args = (flags & PROFPACK_BUNDLE_WITH_ARGS) != 0,
                                 .anonymize = (flags & PROFPACK_BUNDLE_ANONYMIZE) != 0},
                                duration(request, 1), duration(request, 2));
  return write_archive(pack(contents_of(capture(std::move(wanted), stop), agent().symbols)).entries,
                       Compression::kNone);
}

Service::Opened Service::find(const std::string& id) {
  const std::scoped_lock lock{mutex_};
  const auto found = opened_.find(id);
  return found != opened_.end() ? found->second : Opened{};
}

// The library never overlaps calls with the same id, so none can come between find and insert.
void Service::open(const Words& request) {
  const std::string& id = word(request, 1);
  const ProfileKind& kind = kind_named(word(request, 2));
  agent();
  if (!kind.has_window() || find(id).recording) return;
  auto recording = std::make_shared<Recording>(own_session(false), kind);
  const std::scoped_lock lock{mutex_};
  opened_[id].recording = std::move(recording);
}

std::string Service::take(const Words& request, const std::stop_token& stop) {
  const std::string& name = word(request, 2);
  if (!kind_named(name).has_window()) return lookup(name, word(request, 3), stop);
  if (const auto recording = find(word(request, 1)).recording) {
    return profile_file(recording->roll_over(), agent().symbols);
  }
  if (number(request, 1) == 0) {
    throw BadInput{fmt::format("the {} profile is not running; start the profiler first", name)};
  }
  throw CallFailure{PROFPACK_NO_SIDECAR,
                    fmt::format("the {} profile so far was lost with a sidecar that died", name)};
}

std::string Service::listen(const Words& request) {
  const std::string& id = word(request, 1);
  if (const auto server = find(id).server) return server->address();
  agent();
  const auto server =
      std::make_shared<HostServer>(host_, word(request, 2), word(request, 3), number(request, 4));
  const std::scoped_lock lock{mutex_};
  opened_[id].server = server;
  return server->address();
}

// The entry is destroyed outside the lock, since that waits for its thread.
void Service::close(const Words& request) {
  std::unique_lock lock{mutex_};
  const auto closing = opened_.extract(word(request, 1));
  lock.unlock();
}

void Service::trim() {
  const std::scoped_lock lock{mutex_};
  if (agent_) agent_->symbols.trim();
  malloc_trim(0);
}

void Service::shut_down() {
  const std::scoped_lock lock{mutex_};
  auto close_all = [all = std::exchange(opened_, {})]() mutable { all.clear(); };
  start_task<void>("close", std::move(close_all)).wait_for(kLastReplies);
}

}  // namespace profpack
