#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "collectors/base/obstacle.h"
#include "collectors/linux/thread_stop.h"
#include "collectors/stacks/stack_walker.h"
#include "collectors/target/process_tree.h"
#include "collectors/threads/wait_reason.h"

namespace profpack {

struct DumpedThread {
  enum class Method : std::uint8_t { kNone, kProc, kPerf, kTimer, kPtrace, kSignal };

  ThreadLabel label;
  std::string state;  // empty if it has ended
  Wait wait;
  LockHolder holder;
  Stack stack{.root = StackRoot::kNoStack};
  Method method = Method::kNone;
  std::optional<Obstacle> why_no_stack;
};

// One process, opened for reading its threads' stacks.
class ThreadReader {
 public:
  ThreadReader(ProcessTree::LiveMember live, StackWalker& walker);

  [[nodiscard]] const Process& process() const { return *live_.process; }
  [[nodiscard]] const ProcessTree::LiveMember& live() const { return live_; }
  [[nodiscard]] Member& member() const { return *live_.member; }

  // Catches up with the process's mappings, if the last look is older than `max_age`.
  // Call it before reading; false if the process may no longer be read.
  bool refresh(Duration max_age = {});

  // Closes the process's memory if descriptors are scarce. The next read opens it again.
  void rest();

  // Without waking it. True if there is nothing more to do: it was asleep, or it has ended.
  bool read_if_asleep(DumpedThread& thread);

  StopOutcome read_by_stopping(DumpedThread& thread, ThreadStopper& stopper);

  // Unwinds while it stands still, for a caller that will act on the answer.
  Stack stack_of(const StoppedThread& stopped);

  void unwind_into(DumpedThread& thread, DumpedThread::Method method,
                   const unwind::Registers& registers, const unwind::MemoryView& stack);

  LockHolder holder_of(const Wait& wait);

 private:
  void end_rest();

  // Valid until the next copy.
  unwind::MemoryView copy_stack(std::uint64_t sp, std::uint64_t limit);

  ProcessTree::LiveMember live_;
  StackWalker& walker_;
  WaitInspector inspector_;
  Clock::time_point refreshed_at_;
  std::vector<Mapping> mappings_;
  AddressSpace space_;
  UniqueFd memory_;
  bool is_resting_ = false;
  std::vector<std::byte> copy_;
};

struct RunningThread {
  ThreadReader* reader;
  DumpedThread* thread;
};

// Each gives a perf sample, answers through the probe, or is found asleep after all. Failing that
// it is stopped for the copy, if that is allowed.
void read_running_threads(std::span<const RunningThread> threads, ThreadStopper& stopper,
                          Duration budget);

Obstacle no_right_to_read_stacks();
Obstacle explain(StopOutcome outcome);

}  // namespace profpack
