// What changes while the collectors run.
#pragma once

#include <map>
#include <stop_token>
#include <vector>

#include "collectors/feed/session.h"
#include "collectors/linux/process.h"
#include "collectors/system/cgroup_facts.h"

namespace profpack {

struct Trend {
  struct Reading {
    Clock::time_point time;
    std::uint64_t threads = 0;
    std::uint64_t descriptors = 0;
    std::uint64_t anonymous_bytes = 0;  // touching a file or shared memory takes none
  };

  static constexpr std::uint64_t kLeastNewThreads = 16;  // fewer are no growth

  ProcessLabel label;
  std::vector<Reading> readings;      // in order, and never none
  std::vector<Duration> thread_ages;  // at the end, if their number grew
};

// A thread that was running at both ends of the window, and what it did in between.
struct Runner {
  ThreadLabel label;
  Duration length{};
  Duration on_cpu{};
  Duration runnable{};  // on a CPU, or waiting for one
  std::uint64_t sleeps = 0;
  std::uint64_t bytes_moved = 0;
};

// A thread that stayed stopped, or in one uninterruptible sleep, while it was watched.
struct Immobile {
  ThreadLabel label;
  ThreadMark since;
  Duration length{};
  std::string kernel_function;  // may be empty
};

struct Changes {
  Duration length{};
  std::map<pid_t, Trend> trends;
  std::vector<Runner> runners;
  std::vector<Immobile> immobile;
  std::vector<Throttling> throttling;  // within the window
};

// A thread that was running, stopped or in uninterruptible sleep when first seen.
struct Suspect {
  std::shared_ptr<const Process> process;
  ThreadLabel label;
  ThreadMark mark;
  Runner totals;  // since it started
};

// Compares the target at its construction and at `finish`, and keeps the trends in between.
class ChangeTracker {
 public:
  explicit ChangeTracker(std::shared_ptr<Session> session);
  Changes finish();

 private:
  void fold(const Event& event);

  std::shared_ptr<Session> session_;
  Clock::time_point start_ = Clock::now();
  std::vector<Throttling> throttling_;
  std::vector<Suspect> suspects_;
  Changes changes_;
  std::stop_source end_;
  Subscription usage_;
};

// A thread in uninterruptible sleep for this long is stuck, rather than waiting for a disk.
inline constexpr Duration kStuckAfter = 2s;

// The threads that are stopped or stuck now. It waits up to kStuckAfter to tell, less the time
// for which a thread is already `known` to have been immobile.
std::vector<Immobile> find_immobile(const ProcessTree& tree, const std::vector<Immobile>& known,
                                    const std::stop_token& stop);

}  // namespace profpack
