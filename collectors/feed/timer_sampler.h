#pragma once

#include <map>

#include "collectors/feed/cpu_samplers.h"
#include "collectors/linux/time_namespace.h"

namespace profpack {

// Has the probes in a tree sample their own threads by CPU-clock timers, for as long as it polls.
class TimerSampler : public Source {
 public:
  // Called before a process's timers are started or renewed. It may throw Unavailable.
  using Preparation =
      std::function<void(const Process&, const std::shared_ptr<const ProbeRegion>&)>;

  // Why a process has no timers, and for how long that has been so.
  struct Refusal {
    Obstacle obstacle;
    Clock::time_point since = Clock::now();
    Clock::time_point last_seen;

    // A process that has only just started may be about to have a probe.
    [[nodiscard]] bool has_lasted() const { return last_seen - since > 150ms; }
  };

  TimerSampler(const Sampling& sampling, bool wants_kernel_time, Preparation prepare = {});
  ~TimerSampler() override;

  void poll(const Sink& sink) override;
  [[nodiscard]] Duration rest() const override;
  [[nodiscard]] Duration patient_rest() const override;
  [[nodiscard]] Coverage coverage() const override;

  [[nodiscard]] bool has_lasting_refusal() const;

 protected:
  // Starts the timers of new processes, and drops those of images that have ended.
  void renew();
  // Throws Unavailable if there are processes, but none has timers.
  void check_any_runs() const;

  using Probe = std::pair<std::shared_ptr<const ProbeRegion>, ForeignClock>;
  [[nodiscard]] std::vector<Probe> probes() const;
  [[nodiscard]] const std::map<pid_t, Refusal>& refusals() const { return refusals_; }

 private:
  class Timers;

  ProcessTree& tree_;
  Duration period_;
  bool counts_kernel_time_;
  Preparation prepare_;
  Clock::time_point drained_at_ = Clock::now();
  std::map<ino_t, std::unique_ptr<Timers>> timers_;
  std::map<pid_t, Refusal> refusals_;
};

}  // namespace profpack
