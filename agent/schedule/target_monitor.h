#pragma once

#include <memory>
#include <set>
#include <stop_token>
#include <string>

#include "agent/capture/followed_target.h"
#include "agent/schedule/crash_reporter.h"
#include "agent/schedule/exit_monitor.h"
#include "agent/schedule/scheduler.h"
#include "collectors/linux/core_locator.h"

namespace profpack {

// Watches a local target for its triggers, its crashes and its death.
class TargetMonitor {
 public:
  TargetMonitor(Schedule schedule, Request request, Scheduler& scheduler, BundleWriter& writer,
                CrashReporter& crashes);

  // Watches one process until it ends. Says how it ended, or nothing if `stop` came first.
  // `crashes` must be watching it already.
  std::optional<manifest::Death> watch(ExitMonitor& life, const std::stop_token& stop,
                                       const std::function<void()>& on_poll = {});

  // Watches the target across its restarts, and writes a last bundle each time that it ends.
  void follow(FollowedTarget& target, const std::stop_token& stop);

  // The request for a last bundle, as of the last poll.
  [[nodiscard]] Request last_request() const;

 private:
  std::optional<manifest::Death> watch_until_replaced(ExitMonitor& life, FollowedTarget& target,
                                                      CoreLocator& core,
                                                      const std::stop_token& stop);
  void check_triggers(const Gauges& gauges, const Member& root);
  void report_end(const std::shared_ptr<Session>& session, const manifest::Death& death,
                  CoreLocator& core, std::optional<Crash> crash);
  std::shared_ptr<Session> await_return(FollowedTarget& target, const std::stop_token& stop);

  Schedule schedule_;
  Request request_;
  Scheduler& scheduler_;
  BundleWriter& writer_;
  CrashReporter& crashes_;
  std::vector<std::shared_ptr<Member>> living_;  // at the last poll
  Clock::time_point oom_kills_cool_at_;
  std::set<std::string> complaints_;
};

// Captures the session that `open` gives at that moment.
Scheduler::TakeBundle capture_of(std::function<std::shared_ptr<Session>()> open);

}  // namespace profpack
