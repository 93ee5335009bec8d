#include "agent/schedule/target_monitor.h"

#include <fmt/format.h>

#include <algorithm>

#include "agent/capture/capture_contents.h"
#include "agent/capture/core_contents.h"
#include "agent/schedule/memory_gauge.h"
#include "agent/schedule/stall_gauge.h"

namespace profpack {
namespace {

constexpr std::size_t kEndedProcessesKept = 16;
constexpr std::size_t kMostReasonsTold = 8;
constexpr Duration kShortestSearchPause = 50ms;
constexpr Duration kLongestSearchPause = 1s;
constexpr Duration kProbeSearchPause = 2s;

// A probe's region can be opened only while its process lives, and may be injected at any time.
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

Scheduler::TakeBundle capture_of(std::function<std::shared_ptr<Session>()> open) {
  return [open = std::move(open)](const Request& request, std::stop_token stop) {
    // The cache is not kept, since it would hold memory for minutes until the next bundle.
    SymbolCache symbols;
    return contents_of(run_pipeline(open(), request, std::move(stop)), symbols);
  };
}

Request TargetMonitor::last_request() const {
  Request request = request_;
  for (const auto& member : living_) request.just_died.insert(member->pid());
  return request;
}

TargetMonitor::TargetMonitor(Schedule schedule, Request request, Scheduler& scheduler,
                             BundleWriter& writer, CrashReporter& crashes)
    : schedule_(std::move(schedule)),
      request_(std::move(request)),
      scheduler_(scheduler),
      writer_(writer),
      crashes_(crashes) {}

std::optional<manifest::Death> TargetMonitor::watch(ExitMonitor& life, const std::stop_token& stop,
                                                    const std::function<void()>& on_poll) {
  const std::shared_ptr<Session>& session = life.session();
  ProcessTree& tree = session->tree();
  GaugeReader gauges;
  MemoryGauge memory;
  const bool watches_memory = std::ranges::any_of(schedule_.triggers, &Trigger::is_about_memory);
  const StallGauge stalls{session, schedule_.triggers};
  const auto is_wanted = [&](Gauge gauge) {
    return std::ranges::count(schedule_.triggers, gauge, &Trigger::gauge) > 0;
  };
  if (!life.memory_limit() && is_wanted(&Gauges::resident_percent)) {
    writer_.tell("no memory limit is known for it, so a percentage is of the machine's memory");
  }
  check_triggers({}, tree.root());  // resets the triggers' "for" timers

  living_.clear();
  Clock::time_point probes_sought_at = Clock::now();
  const auto on_usage = [&](const TreeUsage& usage) {
    if (on_poll) on_poll();
    writer_.retry_unsaved();
    const double resident = watches_memory ? memory.read(tree) : 0;
    check_triggers(stalls.added_to(gauges.read(usage, resident, life.memory_limit())), tree.root());

    // In a server with workers, the OOM killer takes one of those, and the root lives on.
    const auto lost = std::ranges::find_if(
        living_, [](const auto& member) { return member->has_ended() && member->has_region(); });
    if (lost != living_.end() && life.has_recent_oom_kill() && Clock::now() >= oom_kills_cool_at_) {
      oom_kills_cool_at_ = Clock::now() + schedule_.cooldown;
      manifest::Cause cause;
      cause.set_kind("death");
      cause.set_text(fmt::format("its descendant, pid {}, ended as the cgroup counted an OOM kill",
                                 (*lost)->pid()));
      writer_.write(cause, [&] { return last_contents(session, last_request(), std::nullopt); });
    }
    crashes_.sweep();
    tree.forget_ended(kEndedProcessesKept);
    living_ = tree.members();
    std::erase_if(living_, [](const auto& member) { return member->has_ended(); });
    if (Clock::now() >= probes_sought_at + kProbeSearchPause) {
      probes_sought_at = Clock::now();
      look_for_injected_probes(living_);
    }
  };
  return life.await(stop, on_usage, is_wanted(&Gauges::descriptors));
}

// In a graceful upgrade, the pidfile names the new process while the old one still lives.
std::optional<manifest::Death> TargetMonitor::watch_until_replaced(ExitMonitor& life,
                                                                   FollowedTarget& target,
                                                                   CoreLocator& core,
                                                                   const std::stop_token& stop) {
  std::stop_source leave;
  const std::stop_callback on_stop{stop, [&] { leave.request_stop(); }};
  return watch(life, leave.get_token(), [&] {
    core.refresh();
    try {
      if (target.find().root->pid() != life.session()->tree().root().pid()) leave.request_stop();
    } catch (const NotRunning&) {  // NOLINT(bugprone-empty-catch): its end will be noticed
    }
  });
}

// Triggers that are due at the same poll share one bundle.
void TargetMonitor::check_triggers(const Gauges& gauges, const Member& root) {
  const auto now = Clock::now();
  std::vector<Trigger*> due;
  std::vector<std::string> readings;
  for (Trigger& trigger : schedule_.triggers) {
    if (auto reading = trigger.check(gauges, now)) {
      due.push_back(&trigger);
      readings.push_back(std::move(*reading));
    }
  }
  if (due.empty() || !scheduler_.raise_trigger(join(readings, " and "),
                                               std::ranges::any_of(due, &Trigger::is_about_memory),
                                               root.process())) {
    return;
  }
  for (Trigger* trigger : due) trigger->cool_down_until(now + schedule_.cooldown);
}

void TargetMonitor::follow(FollowedTarget& target, const std::stop_token& stop) {
  while (const std::shared_ptr<Session> session = await_return(target, stop)) {
    const Member& root = session->tree().root();
    try {
      ExitMonitor life{session};
      CoreLocator core{root.process()};
      crashes_.watch(session);
      session->tree().refresh();
      life.update();
      writer_.tell(fmt::format("watching pid {}", root.pid()));
      const auto death = watch_until_replaced(life, target, core, stop);
      std::optional<Crash> crash = crashes_.finish_watch();
      if (death) report_end(session, *death, core, std::move(crash));
    } catch (const std::exception& error) {
      writer_.tell(fmt::format("lost sight of pid {}: {}", root.pid(), error.what()));
      sleep_for(stop, kLongestSearchPause);
    }
  }
}

void TargetMonitor::report_end(const std::shared_ptr<Session>& session,
                               const manifest::Death& death, CoreLocator& core,
                               std::optional<Crash> crash) {
  const manifest::Cause cause = cause_of(death);
  if (crash) {
    crashes_.add({session, std::move(*crash), last_request().just_died, death});
  } else if (had_probe(session->tree()) || request_.read_history) {
    writer_.write(cause, [&] {
      Contents last = last_contents(session, last_request(), death);
      add_core(last, session->tree(), core, death, request_);
      return last;
    });
  } else if (cause.kind() == "death") {
    writer_.write(cause, [&] { return contents_of_death(session->tree(), core, death, request_); });
  } else {
    writer_.tell(fmt::format("pid {} {}; it had no probe, so it leaves no bundle",
                             session->tree().root().pid(), cause.text()));
  }
}

// A service that comes back at all usually does so soon, so the search slows down with time.
std::shared_ptr<Session> TargetMonitor::await_return(FollowedTarget& target,
                                                     const std::stop_token& stop) {
  const auto start = Clock::now();  // NOLINT(*.DeadStores): it is read after an exception
  for (std::set<std::string> told; !stop.stop_requested();) {
    writer_.retry_unsaved();
    try {
      return target.open_session();
    } catch (const std::exception& error) {
      // A skipped process may be the service, unwatched, so that is logged even under --quiet.
      const auto* absent = dynamic_cast<const NotRunning*>(&error);
      const bool is_in_doubt = absent != nullptr && absent->is_in_doubt;
      auto& known = is_in_doubt ? complaints_ : told;
      if (known.size() < kMostReasonsTold && known.insert(error.what()).second) {
        const std::string line = fmt::format("waiting, since {}", error.what());
        is_in_doubt ? writer_.complain(line) : writer_.tell(line);
      }
    }
    sleep_for(stop, std::clamp<Duration>((Clock::now() - start) / 20, kShortestSearchPause,
                                         kLongestSearchPause));
  }
  return nullptr;
}

}  // namespace profpack
