#include "collectors/feed/cpu_samplers.h"
#include "collectors/threads/thread_census.h"

namespace profpack {
namespace {

class ThreadTimeSampler final : public Source {
 public:
  ThreadTimeSampler(ProcessTree& tree, MemberFilter wanted)
      : census_(tree), wanted_(std::move(wanted)) {
    poll([](const Event&) {});
  }

  [[nodiscard]] Duration rest() const override { return 20ms; }
  [[nodiscard]] Coverage coverage() const override { return {kThreadTimeSource, false}; }

  // It reads every process, so that one wanted only later is not charged for earlier CPU time.
  void poll(const Sink& sink) override {
    if (Clock::now() < next_round_) return;
    census_.take({}, [&](ThreadReader& reader, ThreadCensus::Threads& threads) {
      const bool is_wanted = !wanted_ || wanted_(reader.member());
      for (auto& [tid, thread] : threads) {
        const Duration used = thread.cpu - std::exchange(thread.cpu_seen, thread.cpu);
        if (!is_wanted || used <= 0ns) continue;
        ThreadLabel& label = thread.seen.label;
        if (const auto stat = reader.process().thread_stat(tid)) label.name = stat->name;
        sink({CpuSample{label, {.root = StackRoot::kNoStack}, used, kThreadTimeSource}});
      }
    });
    next_round_ = Clock::now() + census_.rest();
  }

 private:
  ThreadCensus census_;
  MemberFilter wanted_;
  Clock::time_point next_round_;
};

}  // namespace

std::unique_ptr<Source> start_thread_time_sampler(ProcessTree& tree, MemberFilter wanted) {
  tree.refresh();
  return std::make_unique<ThreadTimeSampler>(tree, std::move(wanted));
}

}  // namespace profpack
