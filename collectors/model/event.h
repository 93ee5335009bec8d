// What the sources of a feed publish. Profiles, trends and triggers are folds over these.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "collectors/base/clock.h"
#include "collectors/model/stack.h"

namespace profpack {

struct CpuSample {
  ThreadLabel thread;
  Stack stack;  // rooted at kLost for samples that were dropped
  Duration cpu{};
  std::string_view source;          // overrides the publishing sampler's name, if set
  std::uint8_t registers_hash = 0;  // of the general registers in user mode; 0 if unknown
};

enum class RunState : std::uint8_t { kRunning, kRunnable, kWaiting, kEnded };

struct StateChange {
  ThreadLabel thread;
  RunState state;
  bool is_polled = false;  // seen by a poll, so the change may have come earlier
};

// Where a poll found a thread asleep.
struct Sleep {
  // What this one sighting proves: does the thread wait for work, or in the middle of it?
  enum class Verdict : std::uint8_t {
    kUnknown,
    kIdle,
    kBlocked,
    kBlockedIfRepeated,  // an idle thread may wait like this too, but then it stays
  };

  Stack stack;
  std::string syscall;          // empty outside one
  std::string_view block_kind;  // as the thread dump and the block profile have it
  std::string_view kind;        // finer, for the wall profile
  Verdict verdict = Verdict::kUnknown;

  auto operator<=>(const Sleep&) const = default;
};

// How the threads of one process have spent the time since the last poll.
struct WallTimes {
  struct Thread {
    pid_t tid = 0;
    std::string name;
    Duration length{};  // longer than the poll's, if its process was found late
    // The kernel's counts. It adds a wait for a CPU only when that ends, so they can exceed
    // `length`.
    Duration running{};
    Duration preempted{};  // waiting for a CPU in the middle of its work
    Duration woken{};      // waiting for a CPU at the end of a sleep
    bool has_run = true;
    std::shared_ptr<const Sleep> sleep;  // null if it is awake
    std::optional<Stack> holder;         // of the lock that it waits for, if that was asked for
  };

  ProcessLabel process;
  Duration length;
  bool has_probe = false;
  bool is_readable = true;
  std::vector<Thread> threads;
};

// One wait for a lock, as the probe saw it.
struct LockWait {
  pid_t pid;
  pid_t tid;
  Clock::time_point start;
  Clock::time_point end;
  std::uint64_t lock;
  pid_t releaser;  // 0 if unknown
  Clock::time_point released;
};

// A page fault, which stands for `count` of them.
struct PageFault {
  ProcessLabel process;
  Stack stack;
  std::uint64_t address;
  std::uint64_t page_bytes;
  std::uint64_t count;
};

// A process has shared its pages with a child, or has replaced them all.
struct MemoryChange {
  enum class Kind : std::uint8_t { kFork, kExec };

  pid_t pid;
  Kind kind;
};

struct LostEvents {
  std::uint64_t count;
};

// The kernel's count of CPU time for a thread or, with a tid of 0, a process.
struct CpuTime {
  ThreadLabel owner;
  Duration all{};
  Duration in_kernel{};
};
using CpuTimes = std::vector<CpuTime>;

struct TreeUsage {
  struct Process {
    ProcessLabel label;
    std::uint64_t resident_bytes = 0;
    std::uint64_t threads = 0;
    std::uint64_t descriptors = 0;
    Duration cpu{};
    std::uint64_t anonymous_bytes = 0;  // of those resident; not read in the background
    bool is_fork = false;               // it has not called exec
  };

  std::vector<Process> processes;  // the live ones
  Duration cpu{};                  // includes descendants that have ended
};

struct Event {
  std::variant<CpuSample, StateChange, WallTimes, LockWait, PageFault, MemoryChange, LostEvents,
               CpuTimes, TreeUsage>
      what;
  Clock::time_point time = Clock::now();

  // Null if the event is of another type.
  template <typename What>
  [[nodiscard]] const What* as() const {
    return std::get_if<What>(&what);
  }
};

}  // namespace profpack
