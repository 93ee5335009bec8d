#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>

#include "collectors/base/clock.h"
#include "collectors/target/process_tree.h"
#include "collectors/threads/thread_reader.h"

namespace profpack {

// Goes over a tree's threads again and again, cheaply: one read of a descriptor that stays open
// tells whether a thread has run since the last round.
class ThreadCensus {
 public:
  struct Thread {
    UniqueFd schedstat;
    std::string last_counts;
    bool has_run = true;
    Duration cpu{};       // that it has used in all
    Duration cpu_seen{};  // for the caller to keep
    DumpedThread seen;    // likewise
  };
  using Threads = std::map<pid_t, Thread>;
  using Visitor = std::function<void(ThreadReader&, Threads&)>;

  // One in the background keeps a pace of its own, and does not slow the others.
  explicit ThreadCensus(ProcessTree& tree, bool is_in_background = false)
      : tree_(tree), weight_(is_in_background ? 0 : 1) {
    count_ += weight_;
  }
  ~ThreadCensus() { count_ -= weight_; }

  // Visits each live process that `wanted` picks, or all of them.
  void take(const std::function<bool(Member&)>& wanted, const Visitor& visit);

  // How long to wait, so that all censuses together use well under a tenth of a core.
  [[nodiscard]] Duration rest() const;
  [[nodiscard]] Duration cost() const { return pace_.cost(); }  // of the last round

 private:
  struct Watched {
    Watched(const ProcessTree::LiveMember& live, StackWalker& walker) : reader(live, walker) {}

    ThreadReader reader;
    Threads threads;
  };

  void update_threads(Watched& watched) const;

  ProcessTree& tree_;
  int weight_;
  StackWalker walker_;
  std::map<const Member*, Watched> processes_;
  bool is_first_ = true;
  Pace pace_{25};
  static inline std::atomic<int> count_ = 0;  // of all censuses in this agent
};

}  // namespace profpack
