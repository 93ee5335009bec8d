#include "agent/schedule/watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "agent/capture/capture_contents.h"
#include "agent/schedule/gauge_reader.h"

namespace profpack {
namespace {

constexpr std::array kProfilesInRegion{"block", "mutex", "heap", "allocs", "threadcreate"};
constexpr std::size_t kEndedProcessesKept = 16;
constexpr std::size_t kMostReasonsTold = 8;
constexpr Duration kShortestSearchPause = 50ms;
constexpr Duration kLongestSearchPause = 1s;
constexpr Duration kProbeSearchPause = 2s;

// A cache would hold symbols for the quarter of an hour until the next bundle.
Contents capture_contents(std::shared_ptr<Session> session, const Request& request,
                          std::stop_token stop) {
  SymbolCache symbols;
  return contents_of(run_pipeline(std::move(session), request, std::move(stop)), symbols);
}

// A region must be in hand before the death, and a probe may come at any time.
void look_for_injected_probes(const std::vector<std::shared_ptr<Member>>& members) {
  for (const auto& member : members) {
    try {
      if (!member->has_region()) member->current_region();
    } catch (const Unavailable&) {  // NOLINT(bugprone-empty-catch): none yet
    }
  }
}

bool had_probe(const ProcessTree& tree) {
  return std::ranges::any_of(tree.members(), [](const std::shared_ptr<Member>& member) {
    try {
      return member->has_region() || member->read_probe();
    } catch (const Unavailable&) {
      return false;
    }
  });
}

}  // namespace

Scheduler::Camera camera_for(Targets& targets) {
  return [&targets](const Request& request, std::stop_token stop) {
    return capture_contents(targets.open_served(), request, std::move(stop));
  };
}

Contents Watch::remains(std::shared_ptr<Session> session) const {
  Request request = request_;
  for (const auto& member : living_) request.just_died.insert(member->pid());
  std::erase_if(request.collectors, [](const Collector* collector) {
    return std::ranges::count(kProfilesInRegion, collector->name) == 0;
  });
  request.cpu_window = request.trace_window = 0ns;
  return capture_contents(std::move(session), request, {});
}

Watch::Watch(Schedule schedule, Request request, Scheduler& scheduler, Recorder& recorder)
    : schedule_(std::move(schedule)),
      request_(std::move(request)),
      scheduler_(scheduler),
      recorder_(recorder) {}

std::optional<manifest::Death> Watch::attend(Vigil& vigil, const std::stop_token& stop,
                                             const std::function<void()>& on_look) {
  const std::shared_ptr<Session>& session = vigil.session();
  ProcessTree& tree = session->tree();
  GaugeReader gauges{schedule_.triggers};
  if (!vigil.memory_limit() &&
      std::ranges::count(schedule_.triggers, &Gauges::resident_percent, &Trigger::gauge) > 0) {
    recorder_.tell("its cgroup has no memory limit, so a percentage is of the machine's memory");
  }
  check_triggers({}, tree.root());  // nothing that held in the last life still does

  living_.clear();
  Clock::time_point probes_sought_at = Clock::now();
  return vigil.keep(stop, [&] {
    if (on_look) on_look();
    recorder_.retry_unsaved();
    check_triggers(gauges.read(tree, vigil.memory_limit()), tree.root());

    // In a server with workers, the OOM killer takes one of those, and the root lives on.
    const auto lost = std::ranges::find_if(
        living_, [](const auto& member) { return member->has_ended() && member->has_region(); });
    if (lost != living_.end() && vigil.has_recent_oom_kill() &&
        Clock::now() >= oom_kills_cool_at_) {
      oom_kills_cool_at_ = Clock::now() + schedule_.cooldown;
      manifest::Cause cause;
      cause.set_kind("death");
      cause.set_text(fmt::format("its descendant, pid {}, ended as the cgroup counted an OOM kill",
                                 (*lost)->pid()));
      record_remains(session, cause, std::nullopt);
    }
    tree.forget_ended(kEndedProcessesKept);
    living_ = tree.members();
    std::erase_if(living_, [](const auto& member) { return member->has_ended(); });
    if (Clock::now() >= probes_sought_at + kProbeSearchPause) {
      probes_sought_at = Clock::now();
      look_for_injected_probes(living_);
    }
  });
}

// In a graceful upgrade, the pidfile names the new process while the old one still lives.
std::optional<manifest::Death> Watch::attend_while_served(Vigil& vigil, Targets& targets,
                                                          const std::stop_token& stop) {
  std::stop_source leave;
  const std::stop_callback on_stop{stop, [&] { leave.request_stop(); }};
  return attend(vigil, leave.get_token(), [&] {
    try {
      if (targets.served().root->pid() != vigil.session()->tree().root().pid())
        leave.request_stop();
    } catch (const HttpError&) {  // NOLINT(bugprone-empty-catch): the vigil will see it end
    }
  });
}

// All that hold at once make one bundle.
void Watch::check_triggers(const Gauges& gauges, const Member& root) {
  const auto now = Clock::now();
  std::vector<Trigger*> due;
  std::vector<std::string> sights;
  for (Trigger& trigger : schedule_.triggers) {
    if (auto sight = trigger.check(gauges, now)) {
      due.push_back(&trigger);
      sights.push_back(std::move(*sight));
    }
  }
  if (due.empty() || !scheduler_.raise_trigger(fmt::format("{}", fmt::join(sights, " and ")),
                                               std::ranges::any_of(due, &Trigger::is_about_memory),
                                               root.process())) {
    return;
  }
  for (Trigger* trigger : due) trigger->cool_down_until(now + schedule_.cooldown);
}

void Watch::follow(Targets& targets, const std::stop_token& stop) {
  while (const std::shared_ptr<Session> session = await_return(targets, stop)) {
    const Member& root = session->tree().root();
    try {
      Vigil vigil{session};
      vigil.look();
      recorder_.tell(fmt::format("watching pid {}", root.pid()));
      const auto death = attend_while_served(vigil, targets, stop);
      if (!death) continue;
      if (had_probe(session->tree())) {
        record_remains(session, cause_of(*death), death);
      } else {
        recorder_.tell(fmt::format("pid {} {}; it had no probe, so it leaves no bundle", root.pid(),
                                   cause_of(*death).text()));
      }
    } catch (const std::exception& error) {
      recorder_.tell(fmt::format("lost sight of pid {}: {}", root.pid(), error.what()));
      sleep_for(stop, kLongestSearchPause);
    }
  }
}

void Watch::record_remains(const std::shared_ptr<Session>& session, const manifest::Cause& cause,
                           const std::optional<manifest::Death>& death) {
  recorder_.record(cause, [&] {
    Contents contents = remains(session);
    if (death) *contents.manifest.mutable_death() = *death;
    return contents;
  });
}

// A service that comes back at all usually does so soon, so the search slows down with time.
std::shared_ptr<Session> Watch::await_return(Targets& targets, const std::stop_token& stop) {
  const auto start = Clock::now();  // NOLINT(*.DeadStores): it is read after an exception
  for (std::set<std::string> told; !stop.stop_requested();) {
    recorder_.retry_unsaved();
    try {
      return targets.open_served_alone();
    } catch (const TargetInDoubt& error) {
      // If that is the service, nothing watches it, which even a quiet agent must say.
      if (doubts_told_.size() < kMostReasonsTold && doubts_told_.insert(error.what()).second) {
        recorder_.complain(fmt::format("waiting, since {}", error.what()));
      }
    } catch (const std::exception& error) {
      if (told.size() < kMostReasonsTold && told.insert(error.what()).second) {
        recorder_.tell(fmt::format("waiting, since {}", error.what()));
      }
    }
    sleep_for(stop, std::clamp<Duration>((Clock::now() - start) / 20, kShortestSearchPause,
                                         kLongestSearchPause));
  }
  return nullptr;
}

}  // namespace profpack
