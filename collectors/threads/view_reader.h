#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "collectors/base/obstacle.h"
#include "collectors/stacks/stack_walker.h"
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
  std::uint8_t registers_hash = 0;  // of a thread that was stopped
  std::optional<Obstacle> why_no_stack;
  ThreadState seen;                 // as it was read, to tell later whether it has run
  std::size_t lock_frames = 0;      // how many of the first frames are the awaited lock's own code
  std::vector<std::string> script;  // Python's functions, in a process that waits for its locks

  [[nodiscard]] BlockedAt call() const { return seen.blocked.value_or(BlockedAt{}); }
  [[nodiscard]] bool waits_in_script() const {
    return wait.has_no_owner && lock_frames == 0 && !script.empty();
  }
};

// Reads the threads of a view that stand still: their stacks, their waits and the owners of the
// locks that they wait for. It wakes none of them.
class ViewReader {
 public:
  // `may_read` is asked each time the memory has been opened, since an exec can gain privileges.
  ViewReader(std::shared_ptr<const ProcessView> view, AddressSpace space, StackWalker& walker,
             std::function<bool()> may_read = {});

  // Opens the memory and reads the mappings, unless that was done within `max_age`. Call it before
  // reading. False if the process may no longer be read.
  bool refresh(Duration max_age = {});

  // Closes the memory if descriptors are scarce. The next read opens it again.
  void rest();

  // False if the thread is running, so that its stack must be had in another way.
  bool read_if_asleep(DumpedThread& thread);

  // Every thread. A running one has neither a method nor a `why_no_stack`.
  std::vector<DumpedThread> read_threads(const ProcessLabel& process);
  std::vector<DumpedThread> read_threads(const ProcessLabel& process, std::span<const pid_t> tids);

  void unwind_into(DumpedThread& thread, DumpedThread::Method method,
                   const unwind::Registers& registers, const unwind::MemoryView& stack);

  LockHolder holder_of(const Wait& wait);

 protected:
  void reopen_after_rest();

  // Valid until the next copy.
  unwind::MemoryView copy_stack(std::uint64_t sp, std::uint64_t limit);

 private:
  std::shared_ptr<const ProcessView> view_;
  AddressSpace space_;
  StackWalker& walker_;
  std::function<bool()> may_read_;
  WaitInspector inspector_{view_};
  Clock::time_point refreshed_at_;
  std::vector<Mapping> mappings_;
  std::unique_ptr<const Memory> memory_;
  bool is_resting_ = false;
  std::vector<std::byte> copy_;
};

Obstacle no_right_to_read_stacks();

}  // namespace profpack
