#pragma once

#include <map>
#include <memory>
#include <string>
#include <thread>

#include "agent/schedule/recorder.h"
#include "agent/server/targets.h"
#include "collectors/inject/inject_settings.h"

namespace profpack {

// `serve --inject`: gives the probe, for good, to each process of a target, across its restarts.
class ProbeKeeper {
 public:
  // A target that is running has been dealt with when this returns.
  ProbeKeeper(std::unique_ptr<Targets> targets, InjectSettings settings, std::string name, Log log);

 private:
  struct Visit {
    Clock::time_point due;
    std::string complaint;
    int refusals = 0;
  };

  void make_round(const std::stop_token& stop, Duration grace);

  std::unique_ptr<Targets> targets_;
  InjectSettings settings_;
  std::string name_;
  Log log_;
  std::shared_ptr<Session> session_;
  std::map<std::shared_ptr<Member>, Visit> visits_;
  std::jthread thread_;
};

}  // namespace profpack
