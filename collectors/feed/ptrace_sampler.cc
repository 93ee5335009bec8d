#include "collectors/feed/cpu_samplers.h"
#include "collectors/threads/thread_census.h"

namespace profpack {
namespace {

class PtraceSampler final : public Source {
 public:
  PtraceSampler(const Sampling& sampling, MemberFilter wanted)
      : census_(sampling.tree),
        stopper_(sampling.stopper),
        period_(sampling.settings.period()),
        wanted_(std::move(wanted)) {
    census_.take(wanted_, [](ThreadReader&, ThreadCensus::Threads&) {});
  }

  [[nodiscard]] Duration rest() const override { return next_round_ - Clock::now(); }

  [[nodiscard]] Coverage coverage() const override {
    Coverage coverage{"ptrace"};
    for (const auto& [pid, why] : refusals_) coverage.blind_spots.push_back(in_process(pid, why));
    return coverage;
  }

  void poll(const Sink& sink) override {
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
      sink({CpuSample{std::move(seen.label), std::move(seen.stack), periods * period_, "ptrace",
                      seen.registers_hash}});
    } else if (outcome == StopOutcome::kRefused &&
               reader.process().thread_stat(seen.label.tid).value_or(TaskStat{}).state == 'R') {
      refusals_[seen.label.process.pid] = explain(outcome);
    }
  }

  ThreadCensus census_;
  ThreadStopper& stopper_;
  Duration period_;
  MemberFilter wanted_;
  Clock::time_point next_round_;
  std::map<pid_t, Obstacle> refusals_;
};

}  // namespace

std::unique_ptr<Source> start_ptrace_sampler(const Sampling& sampling, MemberFilter wanted) {
  if (!wanted) {
    if (!sampling.stopper.is_allowed()) throw Unavailable{explain(StopOutcome::kForbidden)};
    const auto root = sampling.tree.root().process();
    if (const auto why = root ? check_ptrace(*root) : std::nullopt) throw Unavailable{*why};
  }
  sampling.tree.refresh();
  return std::make_unique<PtraceSampler>(sampling, std::move(wanted));
}

}  // namespace profpack
