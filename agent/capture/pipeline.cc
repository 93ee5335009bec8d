#include "agent/capture/pipeline.h"

#include <algorithm>
#include <thread>

#include "agent/capture/injected_probes.h"
#include "agent/capture/round.h"
#include "agent/capture/system_collector.h"
#include "collectors/threads/crash_watch.h"

namespace profpack {
namespace {

// Each step holds this, also one that is left behind, and so the modules of its frames stay.
std::shared_ptr<Session> with_pinned_modules(const std::shared_ptr<Session>& session) {
  struct Pinned {
    std::shared_ptr<Session> session;
    ModuleCatalog::Pin pin;
  };
  return {std::make_shared<Pinned>(Pinned{session, session->tree().catalog().pin()}),
          session.get()};
}

// A trace has a window of its own, so that its cost is not in the other profiles.
auto rounds_of(const std::vector<const ProfileKind*>& kinds) {
  std::array<std::vector<const ProfileKind*>, 2> rounds;
  for (const ProfileKind* kind : kinds) {
    rounds.at(kind->span == ProfileKind::Span::kTraceWindow ? 1 : 0).push_back(kind);
  }
  return rounds;
}

// A process may have gained privileges while it was being read.
void drop_refused_processes(Capture& capture) {
  ProcessTree& tree = capture.session->tree();
  for (const auto& live : tree.live_members()) live.member->is_still_admitted();
  if (tree.root().is_expelled()) throw Forbidden{gained_privileges()};
  const std::set<pid_t> refused = tree.refused();
  if (refused.empty()) return;
  if (capture.system) capture.system->forget(refused);
  for (Outcome& outcome : capture.outcomes) {
    if (!outcome.profile) continue;
    outcome.profile->forget(refused);
    outcome.profile->gaps.push_back(
        {"descendants that have privileges or another user, or may have had, are left out",
         "run profpack capture as root"});
  }
}

}  // namespace

Capture run_pipeline(const std::shared_ptr<Session>& session, const Request& request,
                     std::stop_token stop, const std::function<void()>& release_command,
                     Duration snapshot_limit) {
  Capture capture{.session = with_pinned_modules(session),
                  .tags = request.tags,
                  .anonymizes = request.anonymizes,
                  .attachments = request.attachments};
  std::stop_source cancel;
  const std::stop_callback on_stop{std::move(stop), [&] { cancel.request_stop(); }};
  std::jthread timer;
  if (const auto timeout = request.timeout) {
    timer = std::jthread{[&cancel, limit = *timeout](const std::stop_token& done) {
      if (sleep_for(done, limit)) cancel.request_stop();
    }};
  }
  Context context{capture.session, request, cancel.get_token()};
  context.request.cpu.starts_at_exec = release_command != nullptr;
  if (request.observes &&
      (release_command || request.cpu_window > 0ns || request.trace_window > 0ns)) {
    context.crashes = std::make_shared<CrashLog>(
        std::shared_ptr<ProcessTree>{session, &session->tree()}, request.with_data);
  }

  const InjectedProbes injected{context};
  SystemCollector system{context};
  Round round{context, snapshot_limit};
  // An injected probe sees nothing unless it is given the window.
  Duration at_least = request.injection ? request.cpu_window : 0ns;
  for (const auto& kinds : rounds_of(request.collectors)) {
    round.begin(kinds);
    // A command lives only once, so its rounds overlap.
    if (release_command) {
      release_command();
    } else {
      round.complete(std::exchange(at_least, 0ns), capture.outcomes);
    }
  }
  if (release_command) round.complete(kUntilExit, capture.outcomes);
  std::ranges::sort(capture.outcomes, {}, [&](const Outcome& outcome) {
    return std::ranges::find(request.collectors, outcome.name, &ProfileKind::name);
  });

  capture.was_cancelled = cancel.stop_requested();
  capture.crash_owners = {context.crashes, request.crash};
  capture.system = system.finish(round.dump());
  drop_refused_processes(capture);
  capture.end = std::chrono::system_clock::now();
  capture.stops = context.stopper->tally();
  return capture;
}

}  // namespace profpack
