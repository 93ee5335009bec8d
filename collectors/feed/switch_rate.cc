#include "collectors/feed/switch_rate.h"

#include <algorithm>

namespace profpack {
namespace {

constexpr Duration kShortRun = 200us;  // the cost is then half a percent
// Fewer switches cost under 0.2% of a core. A 1 kHz loop, which ticks would misjudge, has fewer.
constexpr int kLeastPerSecond = 2200;
constexpr std::int64_t kLeastRuns = 20;
constexpr Duration kUsualRest = 1s;

}  // namespace

SwitchRate::Counts SwitchRate::read() const {
  Counts sum;
  for (const auto& live : tree_.live_members()) {
    for (const pid_t tid : live.process->threads()) {
      const auto counts = parse_schedstat(live.process->read_thread(tid, "schedstat").value_or(""));
      sum.running += counts.running;
      sum.runs += counts.runs;
      sum.sleeps += live.process->thread_status(tid).value_or(TaskStatus{}).voluntary_switches;
    }
  }
  return sum;
}

SwitchRate::SwitchRate(const ProcessTree& tree, int worth_of_remedy)
    : tree_(tree), least_per_second_(std::max(kLeastPerSecond, worth_of_remedy)) {
  is_high();
}

bool SwitchRate::is_high() {
  const Duration elapsed = Clock::now() - checked_at_;
  if (elapsed < std::max(rest_, pace_.rest())) return false;
  Counts now;
  pace_.measure([&] { now = read(); });
  checked_at_ = Clock::now();
  rest_ = std::clamp(2 * rest_, kFirstCheck, kUsualRest);
  const Counts before = std::exchange(counts_, now).value_or(now);
  // One that only computes has short runs just while some neighbour keeps preempting it.
  if (now.sleeps <= before.sleeps) return false;
  const std::int64_t runs = now.runs - before.runs;
  // A thread that ends takes its counts with it.
  const Duration running = now.running - before.running;
  return runs >= kLeastRuns && runs * 1s > least_per_second_ * elapsed && running > 0ns &&
         running / runs < kShortRun;
}

}  // namespace profpack
