// The agent's side of the timers with which a probe samples its own threads. The agent only writes
// requests into the region, and running threads find them there.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "collectors/link/probe_ring.h"
#include "collectors/link/probe_snapshot.h"
#include "collectors/linux/thread_ids.h"
#include "collectors/linux/time_namespace.h"
#include "collectors/target/process_tree.h"

namespace profpack {

inline constexpr std::size_t kTimerRequestAt =
    offsetof(region::Header, control) + offsetof(region::Control, timer);

// Throws Unavailable if the probe has no timers, or must not be asked to use them.
void check_timers_work(const ProbeRegion& probe, const Process& process);

// Removes the advice to inject a probe, since an injected one has no timers.
Obstacle for_timers(Obstacle obstacle);

// Sets one of the request's deadlines to this long from now.
void renew_request(const ProbeRegion& region, const ForeignClock& clock, std::size_t field,
                   Duration lease);

// The stacks of one process's threads, as its probe takes them.
class ProbeStacks {
 public:
  // Throws Unavailable.
  explicit ProbeStacks(const ProcessTree::LiveMember& live);

  // Each thread records its stack as it uses CPU time. The request expires, so call this often.
  void ask_running_threads();

  // Reaches a sleeping thread too, but may make its system call fail. False if nothing was sent.
  [[nodiscard]] bool signal(pid_t tid) const;

  // Reads the answers that have come.
  void poll();
  std::optional<Stack> take(pid_t tid);

 private:
  std::shared_ptr<const Process> process_;
  std::shared_ptr<const ProbeRegion> region_;
  ProbeModules modules_;
  ProbeRing<region::CpuSample> ring_;
  ThreadIds ids_;
  ForeignClock clock_{ForeignClock::of(process_.get())};
  std::map<pid_t, Stack> answers_;
  Clock::time_point asked_at_;
};

}  // namespace profpack
