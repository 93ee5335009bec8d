#pragma once

#include <map>
#include <vector>

#include "collectors/model/event.h"

namespace profpack {

// The kernel's own count of the CPU time that a tree uses during a window. It shows what the
// samples missed.
class CpuLedger {
 public:
  CpuLedger();

  // Takes CpuSample and TreeUsage, and CpuTimes too for a sampler that cannot see the kernel's
  // time.
  void fold(const Event& event);

  [[nodiscard]] Duration total() const { return total_; }

  // Samples that make up the difference: [kernel] where system time explains it, and [unsampled]
  // for a rest too large to be chance. What no process was seen to use has no owner.
  [[nodiscard]] std::vector<CpuSample> shortfall(Duration period) const;

  // Whether samples of whole CPUs differ from the kernel's count by no more than chance explains.
  [[nodiscard]] bool differs_by_chance(Duration period) const;

  // The part of `sampled` beyond the kernel's count that steal time explains. perf's clock
  // runs on while the virtual processor stands still.
  [[nodiscard]] Duration stolen_part(Duration sampled) const;

 private:
  struct Account {
    CpuTime first;
    CpuTime last;
    Duration sampled{};

    [[nodiscard]] Duration used() const { return last.all - first.all; }
    [[nodiscard]] Duration in_kernel() const { return last.in_kernel - first.in_kernel; }
    [[nodiscard]] Duration unseen_in_kernel(Duration period) const;
  };

  bool has_times_ = false;
  std::optional<Duration> at_start_;
  Duration stolen_at_start_;
  Duration total_{};
  Duration sampled_{};
  std::map<pid_t, Account> usage_;  // by process, from TreeUsage
  std::map<pid_t, Account> processes_;
  std::map<pid_t, Account> threads_;
};

}  // namespace profpack
