// Estimates waits without the probe, by looking at which threads are asleep, and in what.
#pragma once

#include <map>
#include <set>
#include <stop_token>
#include <string_view>

#include "collectors/threads/thread_census.h"

namespace profpack {

struct WaitEstimate {
  struct Site {
    Stack stack;
    std::string_view kind;

    auto operator<=>(const Site&) const = default;
  };
  struct Total {
    std::int64_t waits = 0;  // those that were seen, which is a lower bound
    Duration delay{};
  };

  ProcessLabel process;
  std::map<Site, Total> by_waiter;
  std::map<Site, Total> by_holder;
  std::optional<Obstacle> obstacle;  // if its sleeping threads could not be read
};

struct WaitEstimates {
  std::map<pid_t, WaitEstimate> processes;
  Duration length{};
  bool was_cut_short = false;
};

// For the processes that have no probe, until the window ends, `stop`, or the root's exit.
// Returns at once if there are none.
WaitEstimates estimate_waits(ProcessTree& tree, ThreadStopper& stopper, Duration window,
                             const std::stop_token& stop);

}  // namespace profpack
