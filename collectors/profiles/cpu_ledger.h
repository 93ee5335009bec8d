#pragma once

#include <map>
#include <vector>

#include "collectors/feed/cpu_sampler.h"
#include "collectors/target/process_tree.h"

namespace profpack {

// The kernel's own count of the CPU time that a tree uses during a window. It shows what the
// samples missed.
class CpuLedger {
 public:
  // Opens the window. `by_thread` is for a sampler that cannot see time in the kernel.
  CpuLedger(ProcessTree& tree, bool by_thread);

  // Call now and then, since a process's count vanishes with it, and once more at the end.
  void read();

  void credit(const CpuSample& sample);

  [[nodiscard]] Duration total() const { return total_; }

  // Samples that make up the difference: [kernel] where system time explains it, and [unsampled]
  // for a rest too large to be chance.
  [[nodiscard]] std::vector<CpuSample> shortfall(Duration period) const;

  // Of `sampled`, what the kernel did not count and a hypervisor's theft explains. perf's clock
  // runs on while the virtual processor stands still.
  [[nodiscard]] Duration stolen_part(Duration sampled) const;

 private:
  struct Usage {
    Duration all{};
    Duration system{};
  };
  struct Account {
    ThreadLabel label;
    Usage first;
    Usage last;
    Duration sampled{};

    [[nodiscard]] Duration used() const { return last.all - first.all; }
    [[nodiscard]] Duration in_kernel() const { return last.system - first.system; }
    [[nodiscard]] Duration unseen_in_kernel(Duration period) const;
  };

  void read_threads(const ProcessLabel& label, const Process& process, const TaskStat& stat);
  void note(Account& account, ThreadLabel label, Usage usage) const;

  ProcessTree& tree_;
  bool by_thread_;
  bool is_open_ = false;
  Duration at_start_{};
  Duration stolen_at_start_;
  Duration total_{};
  Duration sampled_{};
  std::map<pid_t, Account> processes_;
  std::map<pid_t, Account> threads_;
};

}  // namespace profpack
