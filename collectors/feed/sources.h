// What can be subscribed to. A running source keeps its session alive.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "collectors/feed/feed.h"

namespace profpack {

class Session;
class ThreadStopper;

inline constexpr std::string_view kBestCpuSource = "auto";
inline constexpr std::string_view kThreadTimeSource = "proc";  // the last resort, with no stacks
inline constexpr int kMaxCpuHz = 10'000;

// What --cpu-source may name.
std::vector<std::string_view> cpu_source_names();

struct CpuSettings {
  int hz = 100;
  std::string source{kBestCpuSource};
  bool starts_at_exec = false;  // for a command that is held just before its exec
  bool with_switches = false;

  [[nodiscard]] Duration period() const { return Duration{1s} / hz; }
};

// CpuSample, from the source named or else the best that works; with switches, StateChange too.
// The stops of a shared source are counted by the `stopper` of whoever started it.
Wants cpu_samples(std::shared_ptr<Session> session, std::shared_ptr<ThreadStopper> stopper,
                  const CpuSettings& settings);

struct WallSettings {
  bool with_holders = false;      // of locks, in processes without the probe; this may stop threads
  bool starts_at_exec = false;    // as for CPU samples
  bool is_in_background = false;  // a few polls a second, which may go on all day
};

// WallTimes, of every process.
Wants wall_times(std::shared_ptr<Session> session, std::shared_ptr<ThreadStopper> stopper,
                 const WallSettings& settings);

// PageFault, MemoryChange and LostEvents.
Wants page_faults(std::shared_ptr<Session> session, bool starts_at_exec);

// A polled StateChange for every thread.
Wants thread_states(std::shared_ptr<Session> session);

// LockWait and LostEvents, from the probes.
Wants lock_waits(std::shared_ptr<Session> session);

// CpuTimes, of every process and thread.
Wants cpu_times(std::shared_ptr<Session> session);

// TreeUsage. Both also refresh the tree: the first during a window, the second at a slow pace.
Wants tree_usage(std::shared_ptr<Session> session);
Wants background_usage(std::shared_ptr<Session> session, bool with_descriptors);

}  // namespace profpack
