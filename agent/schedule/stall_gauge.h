#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <stop_token>

#include "agent/schedule/trigger.h"
#include "collectors/feed/session.h"

namespace profpack {

// Measures the target's longest stall, for "stalled for 30s", on a thread of its own. Without such
// a trigger it does nothing.
class StallGauge {
 public:
  StallGauge(std::shared_ptr<Session> session, std::span<const Trigger> triggers);
  StallGauge(const StallGauge&) = delete;
  StallGauge& operator=(const StallGauge&) = delete;
  ~StallGauge() { stop_.request_stop(); }

  [[nodiscard]] Gauges added_to(Gauges gauges) const;

 private:
  std::shared_ptr<std::atomic<Duration>> longest_ = std::make_shared<std::atomic<Duration>>();
  std::stop_source stop_;
};

}  // namespace profpack
