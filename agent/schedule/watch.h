#pragma once

#include <memory>
#include <set>
#include <stop_token>
#include <string>

#include "agent/schedule/scheduler.h"
#include "agent/schedule/vigil.h"
#include "agent/server/targets.h"

namespace profpack {

// Watches a local target for its triggers and its death.
class Watch {
 public:
  Watch(Schedule schedule, Request request, Scheduler& scheduler, Recorder& recorder);

  // One life. Says how it ended, or nothing if `stop` came first.
  std::optional<manifest::Death> attend(Vigil& vigil, const std::stop_token& stop,
                                        const std::function<void()>& on_look = {});

  // One life after another, with a last bundle for each.
  void follow(Targets& targets, const std::stop_token& stop);

  // What the probes' regions hold, which outlives their processes.
  [[nodiscard]] Contents remains(std::shared_ptr<Session> session) const;

 private:
  std::optional<manifest::Death> attend_while_served(Vigil& vigil, Targets& targets,
                                                     const std::stop_token& stop);
  void check_triggers(const Gauges& gauges, const Member& root);
  void record_remains(const std::shared_ptr<Session>& session, const manifest::Cause& cause,
                      const std::optional<manifest::Death>& death);
  std::shared_ptr<Session> await_return(Targets& targets, const std::stop_token& stop);

  Schedule schedule_;
  Request request_;
  Scheduler& scheduler_;
  Recorder& recorder_;
  std::vector<std::shared_ptr<Member>> living_;  // at the last look
  Clock::time_point oom_kills_cool_at_;
  std::set<std::string> doubts_told_;
};

// Captures whatever process is the target at that moment.
Scheduler::Camera camera_for(Targets& targets);

}  // namespace profpack
