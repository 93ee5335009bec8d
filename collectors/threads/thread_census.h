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

  explicit ThreadCensus(ProcessTree& tree) : tree_(tree) { ++count_; }
  ~ThreadCensus() { --count_; }

  // Visits each live process that `wanted` picks, or all of them.
  void take(const std::function<bool(Member&)>& wanted, const Visitor& visit);

  // How long to wait, so that all censuses together use well under a tenth of a core.
  [[nodiscard]] Duration rest() const;

 private:
  struct Watched {
    Watched(const ProcessTree::LiveMember& live, StackWalker& walker) : reader(live, walker) {}

    ThreadReader reader;
    Threads threads;
  };

  void update_threads(Watched& watched) const;

  ProcessTree& tree_;
  StackWalker walker_;
  std::map<const Member*, Watched> processes_;
  bool is_first_ = true;
  Pace pace_{25};
  static inline std::atomic<int> count_ = 0;  // of all censuses in this agent
};

}  // namespace profpack
