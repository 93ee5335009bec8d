#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "clock.h"
#include "process.h"

namespace profpack {

// The threads of one process that timers cannot sample, because they block the probe's signal.
class DeafThreads {
 public:
  explicit DeafThreads(std::shared_ptr<const Process> process) : process_(std::move(process)) {}

  // For one that blocked it as the timers started. Without one, it stays deaf whatever it does.
  void leave_without_timer(pid_t tid) { without_timer_.insert(tid); }
  void give_timer(pid_t tid) { without_timer_.erase(tid); }

  // Call it often; it looks only now and then. `exempt` is an id inside the process's namespace.
  void watch(pid_t exempt);

  // Those that have used CPU time meanwhile.
  [[nodiscard]] std::vector<pid_t> busy() const;

 private:
  std::shared_ptr<const Process> process_;
  Clock::time_point next_look_;
  std::set<pid_t> without_timer_;
  std::map<pid_t, Duration> cpu_at_last_look_;
  std::map<pid_t, Duration> missed_;
};

}  // namespace profpack
