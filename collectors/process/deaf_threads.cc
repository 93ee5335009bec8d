#include "deaf_threads.h"

#include <algorithm>

#include "region_layout.h"

namespace profpack {
namespace {

constexpr Duration kLookInterval = 100ms;
constexpr int kRestPerWork = 50;
constexpr Duration kIdleCpuTime = 20ms;

}  // namespace

// Only the time between two looks that both find it deaf counts, since most blocking is brief.
void DeafThreads::watch(pid_t exempt) {
  const auto start = Clock::now();
  if (start < next_look_) return;
  std::map<pid_t, Duration> deaf;
  for (const pid_t tid : process_->threads()) {
    const auto status = process_->thread_status(tid);
    if (!status || status->inner_id == exempt) continue;
    if (!without_timer_.contains(tid) && !has_signal(status->blocked_signals, region::kSignal)) {
      continue;
    }
    const auto stat = process_->thread_stat(tid);
    if (!stat) continue;
    const Duration cpu = deaf[tid] = stat->user_time + stat->system_time;
    const auto before = cpu_at_last_look_.find(tid);
    if (before != cpu_at_last_look_.end() && cpu > before->second) {
      missed_[tid] += cpu - before->second;
    }
  }
  cpu_at_last_look_ = std::move(deaf);
  next_look_ = start + std::max(kLookInterval, (Clock::now() - start) * kRestPerWork);
}

std::vector<pid_t> DeafThreads::busy() const {
  std::vector<pid_t> tids;
  for (const auto& [tid, cpu] : missed_) {
    if (cpu > kIdleCpuTime) tids.push_back(tid);
  }
  return tids;
}

}  // namespace profpack
