// Without perf events, each process of a tree gets the best that it allows.
#include <algorithm>

#include "collectors/feed/timer_sampler.h"

namespace profpack {
namespace {

class MixedSampler final : public TimerSampler {
 public:
  // A timer tick in the kernel can interrupt a sleep, so kernel time is sampled only with --stop.
  explicit MixedSampler(const Sampling& sampling)
      : TimerSampler(sampling, sampling.stopper.is_allowed()), sampling_(sampling) {}

  void poll(const Sink& sink) override {
    TimerSampler::poll(sink);
    if (!fallback_ && has_lasting_refusal()) {
      const auto wanted = [this](Member& member) { return falls_back(member.pid()); };
      fallback_ = sampling_.stopper.is_allowed()
                      ? start_ptrace_sampler(sampling_, wanted)
                      : start_thread_time_sampler(sampling_.tree, wanted);
    }
    if (fallback_) fallback_->poll(sink);
  }

  [[nodiscard]] Duration rest() const override {
    return fallback_ ? std::min<Duration>(25ms, fallback_->rest()) : TimerSampler::rest();
  }

  [[nodiscard]] Coverage coverage() const override {
    Coverage coverage = TimerSampler::coverage();
    coverage.blind_spots = fallback_ ? fallback_->coverage().blind_spots : std::vector<Obstacle>{};
    for (const auto& [pid, refusal] : refusals()) {
      if (sampling_.stopper.is_allowed() || !falls_back(pid)) continue;
      coverage.blind_spots.push_back(in_process(pid, refusal.obstacle));
    }
    return coverage;
  }

 private:
  [[nodiscard]] bool falls_back(pid_t pid) const {
    const auto found = refusals().find(pid);
    return found != refusals().end() && found->second.has_lasted();
  }

  Sampling sampling_;
  std::unique_ptr<Source> fallback_;
};

}  // namespace

std::unique_ptr<Source> start_mixed_sampler(const Sampling& sampling) {
  return std::make_unique<MixedSampler>(sampling);
}

}  // namespace profpack
