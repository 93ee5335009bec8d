#pragma once

#include <condition_variable>
#include <mutex>
#include <variant>

#include "collectors/resident/process_pages.h"
#include "collectors/target/process_tree.h"

namespace profpack {

// The sampled pages of a tree. It outlasts the processes, and the sessions that fill it.
// Thread-safe.
class ResidentLedger {
 public:
  // It never waits for the target.
  void fold(const Event& event);

  // Returns true, and early, if a fault comes.
  bool await_faults(Duration limit, const std::stop_token& stop);

  // These read page tables, so they wait for as long as a process's memory lock is held.
  void look(ProcessTree& tree) { look(tree, ProcessPages::Look::kQuick); }
  // For a profile of this moment. Takes some tens of milliseconds if memory comes and goes.
  void look_closely(ProcessTree& tree);

  // As of the last look. It has the processes that have just ended too. Throws Unavailable.
  RawProfile profile();

 private:
  struct Sighting {
    ProcessLabel process;
    ProcessPages::Fault fault;
  };
  struct Change {
    MemoryChange what;
    Clock::time_point time;
  };
  struct Tracked {
    ProcessLabel label;
    ProcessPages pages;
    std::optional<Clock::time_point> gone_since;
    bool has_parents_image = false;
    std::optional<Obstacle> obstacle;
  };

  bool look(ProcessTree& tree, ProcessPages::Look how);
  void take_news();
  Tracked& tracked(pid_t pid, Clock::time_point since);

  const std::chrono::system_clock::time_point start_time_ = std::chrono::system_clock::now();
  const Clock::time_point start_ = Clock::now();

  std::mutex news_mutex_;  // never held across I/O
  std::condition_variable_any has_news_;
  std::vector<std::variant<Sighting, Change>> news_;
  KeptStacks stacks_;
  std::size_t swept_bytes_ = 0;
  std::uint64_t sampled_ = 0;
  std::uint64_t lost_ = 0;

  std::timed_mutex look_mutex_;
  std::map<pid_t, Tracked> processes_;
  Clock::time_point looked_at_ = start_;
};

}  // namespace profpack
