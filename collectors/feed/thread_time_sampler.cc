#include "collectors/feed/thread_time_sampler.h"

#include "collectors/threads/thread_census.h"

namespace profpack {
namespace {

class ThreadTimeSampler final : public CpuSampler {
 public:
  ThreadTimeSampler(ProcessTree& tree, std::function<bool(Member&)> wanted)
      : census_(tree), wanted_(std::move(wanted)) {
    drain([](const CpuSample&) {});
  }

  [[nodiscard]] std::string_view source() const override { return kThreadTimeSource; }
  [[nodiscard]] Duration patience() const override { return 20ms; }
  [[nodiscard]] std::vector<Obstacle> blind_spots() const override { return {}; }

  // It counts every process, so that one which comes to be wanted later brings no past with it.
  void drain(const Sink& sink) override {
    if (Clock::now() < next_round_) return;
    census_.take([](Member&) { return true; },
                 [&](ThreadReader& reader, ThreadCensus::Threads& threads) {
                   const bool is_wanted = !wanted_ || wanted_(reader.member());
                   for (auto& [tid, thread] : threads) {
                     const Duration used = thread.cpu - std::exchange(thread.cpu_seen, thread.cpu);
                     if (is_wanted && used > 0ns) sink(sample_of(reader, thread.seen.label, used));
                   }
                 });
    next_round_ = Clock::now() + census_.rest();
  }

 private:
  [[nodiscard]] CpuSample sample_of(const ThreadReader& reader, ThreadLabel& label,
                                    Duration used) const {
    if (const auto stat = reader.process().thread_stat(label.tid)) label.name = stat->name;
    return {label, {.root = StackRoot::kNoStack}, used, Clock::now(), source()};
  }

  ThreadCensus census_;
  std::function<bool(Member&)> wanted_;
  Clock::time_point next_round_;
};

}  // namespace

std::unique_ptr<CpuSampler> start_thread_time_sampler(ProcessTree& tree,
                                                      std::function<bool(Member&)> wanted) {
  tree.refresh();
  return std::make_unique<ThreadTimeSampler>(tree, std::move(wanted));
}

}  // namespace profpack
