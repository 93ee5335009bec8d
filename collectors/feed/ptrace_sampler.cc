#include "collectors/feed/ptrace_sampler.h"

#include <fmt/format.h>

#include "collectors/threads/thread_census.h"

namespace profpack {
namespace {

class PtraceSampler final : public CpuSampler {
 public:
  PtraceSampler(ProcessTree& tree, ThreadStopper& stopper, Duration period,
                std::function<bool(Member&)> wanted)
      : census_(tree), stopper_(stopper), period_(period), wanted_(std::move(wanted)) {
    census_.take(wanted_, [](ThreadReader&, ThreadCensus::Threads&) {});
  }

  [[nodiscard]] std::string_view source() const override { return "ptrace"; }
  [[nodiscard]] Duration patience() const override { return next_round_ - Clock::now(); }

  [[nodiscard]] std::vector<Obstacle> blind_spots() const override {
    std::vector<Obstacle> spots;
    spots.reserve(refusals_.size());
    for (const auto& [pid, obstacle] : refusals_) {
      spots.push_back({fmt::format("pid {}: {}", pid, obstacle.reason), obstacle.remedy});
    }
    return spots;
  }

  void drain(const Sink& sink) override {
    if (Clock::now() < next_round_) return;
    census_.take(wanted_, [&](ThreadReader& reader, ThreadCensus::Threads& threads) {
      for (auto& [tid, thread] : threads) sample(reader, thread, sink);
    });
    // Twice a period, so that a thread that sleeps half the time is still caught in good time.
    next_round_ = Clock::now() + std::max(period_ / 2, census_.rest() / 2);
  }

 private:
  void sample(ThreadReader& reader, ThreadCensus::Thread& thread, const Sink& sink) {
    const std::int64_t periods = (thread.cpu - thread.cpu_seen + period_ / 2) / period_;
    if (periods <= 0 || !thread.has_run || !reader.refresh(period_ / 2)) return;
    DumpedThread seen{thread.seen.label};
    const auto stat = reader.process().thread_stat(seen.label.tid);
    if (!stat || stat->state != 'R') return;
    seen.label.name = stat->name;

    const StopOutcome outcome = reader.read_by_stopping(seen, stopper_);
    if (outcome == StopOutcome::kStopped) {
      thread.cpu_seen += periods * period_;
      refusals_.erase(seen.label.process.pid);
      sink({std::move(seen.label), std::move(seen.stack), periods * period_, Clock::now(),
            source()});
    } else if (outcome == StopOutcome::kRefused &&
               reader.process().thread_stat(seen.label.tid).value_or(TaskStat{}).state == 'R') {
      refusals_[seen.label.process.pid] = explain(outcome);
    }
  }

  ThreadCensus census_;
  ThreadStopper& stopper_;
  Duration period_;
  std::function<bool(Member&)> wanted_;
  Clock::time_point next_round_;
  std::map<pid_t, Obstacle> refusals_;
};

}  // namespace

std::unique_ptr<CpuSampler> start_ptrace_sampler(ProcessTree& tree, ThreadStopper& stopper,
                                                 Duration period,
                                                 std::function<bool(Member&)> wanted) {
  if (!wanted) {
    if (!stopper.is_allowed()) {
      throw Unavailable{"threads may not be stopped", kStopRemedy};
    }
    const auto root = tree.root().process();
    if (const auto obstacle = root ? check_ptrace(*root) : std::nullopt) {
      throw Unavailable{*obstacle};
    }
    wanted = [](Member&) { return true; };
  }
  tree.refresh();
  return std::make_unique<PtraceSampler>(tree, stopper, period, std::move(wanted));
}

}  // namespace profpack
