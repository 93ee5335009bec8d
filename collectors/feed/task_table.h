#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "collectors/linux/perf_event.h"
#include "collectors/target/process_tree.h"

namespace profpack {

// What each of a tree's processes and threads was when a sample was taken, going by perf's records
// of mappings, forks, names and exits. It ignores the records of other processes.
class TaskTable {
 public:
  struct KnownProcess {
    std::string name;
    AddressSpace space;
    bool runs_other_program = false;  // it is no mere fork of the target
  };
  struct KnownThread {
    pid_t pid = 0;
    std::string name;
    Clock::time_point born;      // if that was seen
    pid_t sampled_through = 0;   // the thread whose events count for this one
    std::uint64_t last_cut = 0;  // where a copy of its stack last ended too soon
    bool has_anchor = false;
    UniqueFd anchor;  // unless the rings hold it
  };
  // It has begun to exit, and the kernel may work on that for some time yet.
  struct ExitingThread {
    ThreadLabel label;
    bool ran_other_program;
    Clock::time_point since;
  };

  explicit TaskTable(ProcessTree& tree) : tree_(tree) {}

  // Reads the tree's live members from /proc, and forgets all others.
  void read_all();
  // Reads those that no record has announced, such as a cgroup's. Returns their pids.
  std::vector<pid_t> read_unknown();

  void apply(const perf::Record& record);

  // These give null for what is unknown.
  [[nodiscard]] const KnownProcess* process(pid_t pid) const;
  [[nodiscard]] KnownThread* thread(pid_t tid);
  [[nodiscard]] const ExitingThread* exiting(pid_t tid) const;

  KnownThread& add_thread(pid_t pid, pid_t tid);
  void drop_anchors();

  // Null if that task ran the target's own program.
  [[nodiscard]] std::shared_ptr<const Process> other_program_in(const ThreadLabel& thread) const;

  // Whether threads or processes keep ending soon after their start.
  [[nodiscard]] bool sees_short_lives() const { return sees_short_lives_; }

 private:
  void read(const ProcessTree::LiveMember& live, std::uint64_t own_image);
  [[nodiscard]] std::uint64_t own_image() const;
  void forget(pid_t pid);

  void apply(const perf::Mapped& mapped, Clock::time_point time);
  void apply(const perf::Renamed& renamed, Clock::time_point time);
  void apply(const perf::Forked& forked, Clock::time_point time);
  void apply(const perf::Exited& exited, Clock::time_point time);
  void apply(const auto& /*other*/, Clock::time_point /*time*/) {}

  ProcessTree& tree_;
  std::map<pid_t, KnownProcess> processes_;
  std::map<pid_t, KnownThread> threads_;
  std::map<pid_t, ExitingThread> exiting_;
  Clock::time_point exiting_swept_at_;
  std::deque<Clock::time_point> short_lives_;  // when the last few ended
  bool sees_short_lives_ = false;
};

}  // namespace profpack
