#pragma once

#include <map>
#include <memory>
#include <string>
#include <thread>

#include "agent/capture/followed_target.h"
#include "agent/schedule/bundle_writer.h"
#include "collectors/inject/lease.h"

namespace profpack {

// `serve --inject`: gives the probe, for good, to each process of a target, across its restarts.
class AutoInjector {
 public:
  // A target that is running has been dealt with when this returns.
  AutoInjector(std::unique_ptr<FollowedTarget> target, InjectSettings settings, Log log);

 private:
  struct Attempt {
    Clock::time_point due;
    std::string complaint;
    int refusals = 0;
  };

  void make_round(const std::stop_token& stop, Duration grace);

  std::unique_ptr<FollowedTarget> target_;
  InjectSettings settings_;
  Log log_;
  std::shared_ptr<Session> session_;
  std::map<std::shared_ptr<Member>, Attempt> attempts_;
  std::jthread thread_;
};

}  // namespace profpack
