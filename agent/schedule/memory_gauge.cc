#include "agent/schedule/memory_gauge.h"

#include <algorithm>

#include "collectors/base/task.h"

namespace profpack {
namespace {

constexpr int kRestPerWork = 2000;  // 0.05% of a core
constexpr Duration kLongestRest = 5min;
constexpr Duration kCensusTime = 1s;

}  // namespace

double MemoryGauge::read(const ProcessTree& tree) {
  Processes processes;
  for (const auto& live : tree.live_members()) processes.push_back(live.process);
  if (processes.size() > 1) renew_census(processes);

  const std::map<pid_t, double> known = std::exchange(inherited_, {});
  double anonymous = 0;
  double most_anonymous = 0;
  double all_backed = 0;
  double most_backed = 0;
  for (const auto& process : processes) {
    const Resident resident = MemoryCounts::of(*process).value_or(MemoryCounts{}).resident;
    const auto own = static_cast<double>(resident.anonymous);
    const auto backed = static_cast<double>(resident.files + resident.shared);
    // A new fork has what its parent had. Parents come first, and an exec leaves nothing inherited.
    const auto found = known.find(process->pid());
    double inherited = std::min(own, found != known.end() ? found->second : most_anonymous);
    if (most_anonymous == 0 || (inherited > 0 && !process->is_fork())) inherited = 0;
    inherited_[process->pid()] = inherited;
    anonymous += own - inherited;
    most_anonymous = std::max(most_anonymous, own);
    all_backed += backed;
    most_backed = std::max(most_backed, backed);
  }
  return anonymous + std::clamp(backed_, most_backed, all_backed);
}

// On a thread of its own, since reading pages hangs for as long as the target's memory lock does.
void MemoryGauge::renew_census(const Processes& processes) {
  if (!census_.valid()) {
    if (Clock::now() < next_census_) return;
    census_ = start_task<Census>("count-pages", [processes] {
      return Census{distinct_memory(processes, Clock::now() + kCensusTime),
                    read_clock(CLOCK_THREAD_CPUTIME_ID)};
    });
    census_.wait_for(kCensusTime);
  }
  if (census_.wait_for(0s) != std::future_status::ready) return;
  try {
    const Census census = census_.get();
    next_census_ = Clock::now() + std::min(census.cost * kRestPerWork, kLongestRest);
    backed_ = 0;
    for (const DistinctMemory& one : census.processes) {
      inherited_[one.process->pid()] =
          static_cast<double>(one.counts.resident.anonymous - one.added.anonymous);
      backed_ += static_cast<double>(one.added.files + one.added.shared);
    }
  } catch (const std::system_error&) {
    next_census_ = Clock::now() + kCensusTime;  // threads or descriptors may be free again then
  }
}

}  // namespace profpack
