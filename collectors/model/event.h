// What the sources of a feed publish. Profiles, trends and triggers are folds over these.
#pragma once

#include <optional>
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

// The threads of one process that a poll found asleep.
struct Sleepers {
  struct Sleep {
    Stack stack;
    std::string_view kind;
    std::optional<Stack> holder;  // if it waits for a lock
    bool is_new;                  // the thread has run since the last poll
  };

  ProcessLabel process;
  Duration length;  // since the last poll
  bool is_readable = true;
  std::vector<Sleep> sleeps;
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
  };

  std::vector<Process> processes;    // the live ones
  std::uint64_t resident_bytes = 0;  // of them all, with a shared page counted once
  Duration cpu{};                    // includes descendants that have ended
};

struct Event {
  std::variant<CpuSample, StateChange, Sleepers, LockWait, LostEvents, CpuTimes, TreeUsage> what;
  Clock::time_point time = Clock::now();

  // Null if the event is of another type.
  template <typename What>
  [[nodiscard]] const What* as() const {
    return std::get_if<What>(&what);
  }
};

}  // namespace profpack
