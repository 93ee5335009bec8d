// Without the right to sample the kernel, perf events and the probe's timers see the same. The
// events also see every thread and keep no time with the tick, so they are used for as long as
// they are cheap. The timers cost nothing at a context switch.
#include <algorithm>
#include <thread>

#include "collectors/feed/switch_rate.h"
#include "collectors/feed/timer_sampler.h"

namespace profpack {
namespace {

class UserSampler final : public Source {
 public:
  explicit UserSampler(const Sampling& sampling)
      : sampling_(sampling), events_(start_perf_sampler(sampling, false)) {
    if (sampling.settings.starts_at_exec || !has_probes()) return;
    // A target that is busy already then has a profile from one source.
    switches_.emplace(sampling.tree);
    std::this_thread::sleep_for(SwitchRate::kFirstCheck);
    move_to_timers_if_cheaper();
  }

  void poll(const Sink& sink) override {
    if (timers_) {
      timers_->poll(sink);
      if (may_move_ && timers_->has_lasting_refusal()) move_back();
      return;
    }
    events_->poll([&](Event event) {
      if (auto* sample = std::get_if<CpuSample>(&event.what)) sample->source = "perf-user";
      sink(std::move(event));
    });
    if (may_move_ && has_probes()) move_to_timers_if_cheaper();
  }

  [[nodiscard]] Duration rest() const override { return current().rest(); }
  [[nodiscard]] Duration patient_rest() const override { return current().patient_rest(); }
  [[nodiscard]] Coverage coverage() const override { return current().coverage(); }

 private:
  [[nodiscard]] const Source& current() const { return timers_ ? *timers_ : *events_; }

  [[nodiscard]] bool has_probes() const {
    return std::ranges::all_of(sampling_.tree.live_members(),
                               [](const auto& live) { return live.member->has_region(); });
  }

  void move_to_timers_if_cheaper() try {
    if (!switches_) switches_.emplace(sampling_.tree);
    if (!switches_->is_high()) return;
    timers_ = std::make_unique<TimerSampler>(sampling_, false);
    events_.reset();
  } catch (const Unavailable&) {
    may_move_ = false;
  }

  // For good, since some process has no timers.
  void move_back() try {
    may_move_ = false;
    CpuSettings settings = sampling_.settings;
    settings.starts_at_exec = false;
    events_ = start_perf_sampler({sampling_.tree, sampling_.stopper, settings}, false);
    timers_.reset();
  } catch (const Unavailable&) {  // NOLINT(bugprone-empty-catch): the timers name what they miss
  }

  Sampling sampling_;
  std::optional<SwitchRate> switches_;
  std::unique_ptr<Source> events_;  // one of these two is null
  std::unique_ptr<TimerSampler> timers_;
  bool may_move_ = true;
};

}  // namespace

std::unique_ptr<Source> start_user_sampler(const Sampling& sampling) {
  if (sampling.settings.with_switches) return start_perf_sampler(sampling, false);
  return std::make_unique<UserSampler>(sampling);
}

}  // namespace profpack
