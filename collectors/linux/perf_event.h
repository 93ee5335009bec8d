// perf events that sample a thread's CPU clock or its page faults, with a copy of its stack.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "collectors/base/clock.h"
#include "collectors/base/io.h"
#include "collectors/base/obstacle.h"
#include "collectors/linux/proc_text.h"
#include "collectors/unwind/memory_view.h"
#include "collectors/unwind/registers.h"

namespace profpack::perf {

// A record's size is 16 bits, and servers do keep tens of KiB of buffers on their stacks.
inline constexpr std::uint32_t kMaxStackBytes = 60 * 1024;

struct EventOptions {
  Duration period{};
  std::uint32_t stack_bytes = kMaxStackBytes;
  bool with_kernel = false;
  bool follows_process = false;  // inherited by new threads and children, and reports mappings
  bool starts_at_exec = false;
  bool with_switches = false;
  bool samples_faults = false;  // the kernel then skips so many that about one comes in a `period`
};

inline constexpr pid_t kAnyThread = -1;  // for an event on a CPU

// Opens it disabled; invalid, with `errno` set, on failure. A `cpu` of -1 means any.
UniqueFd open_event(const EventOptions& options, pid_t tid, int cpu);

// When switching between a thread and its child, the kernel swaps their inherited events, so the
// parent's partial period is lost if the child exits. This uninherited event prevents the swap.
UniqueFd open_anchor(pid_t tid);

// The kernel lowers its limit on such rates by itself, where samples take long.
std::uint64_t allowed_hz(Duration period);

// Why open_event failed with this `errno`.
Obstacle explain_refusal(int error, bool with_kernel);

// The kernel's copy of a stack ends at the first page that was never touched, such as the middle of
// a large buffer. Reading the pages around `sp` maps the shared zero page there, which costs the
// target no memory, and lets later copies through.
void bridge_untouched_stack(pid_t tid, std::uint64_t sp);

// A sample points into the ring, and is valid until the ring moves on.
// Whether a fault's sample has `page_bytes`.
bool tells_page_sizes();

struct Sample {
  std::uint64_t event_id = 0;
  pid_t pid = 0;
  pid_t tid = 0;
  std::vector<std::uint64_t> kernel_frames;  // leaf first
  std::optional<unwind::Registers> registers;
  unwind::MemoryView stack;
  bool is_in_kernel = false;
  // Of a fault.
  std::uint64_t address = 0;
  std::uint64_t page_bytes = 0;
  std::uint64_t period = 0;
};
struct Mapped {
  pid_t pid;
  Mapping mapping;
};
struct Renamed {
  pid_t pid;
  pid_t tid;
  std::string name;
  bool by_exec;
};
struct Forked {
  pid_t pid;
  pid_t parent_pid;
  pid_t tid;
  pid_t parent_tid;
};
struct Exited {
  pid_t pid;
  pid_t tid;
};
struct Switched {
  pid_t pid;
  pid_t tid;
  bool is_out;
  bool is_preempted;
};
struct Lost {
  std::uint64_t count;
};

struct Record {
  Clock::time_point time;
  std::variant<std::monostate, Sample, Mapped, Renamed, Forked, Exited, Switched, Lost> body;
};

Record parse_record(std::span<const std::byte> bytes, bool has_faults = false);

// The buffer that the kernel writes an event's records to.
class Ring {
 public:
  // Maps `bytes`, or less if the locked-memory limit requires it. Throws Unavailable.
  Ring(const UniqueFd& event, std::size_t bytes, bool has_faults = false);
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring();

  [[nodiscard]] std::size_t capacity() const { return capacity_; }

  // The oldest record, or null.
  const Record* front();
  void pop();

  // Whether the ring was so full after the last popped record that even small ones may be lost.
  // PERF_RECORD_LOST says so too, but too late to order it against other rings' records.
  [[nodiscard]] bool is_at_gap() const;

 private:
  void* mapping_ = nullptr;
  std::size_t capacity_;
  bool has_faults_;
  std::vector<std::byte> unwrapped_;
  std::optional<Record> front_;
  std::size_t front_size_ = 0;
  std::deque<std::uint64_t> gaps_;  // positions of the head at which the ring was full
};

// An event that takes one sample of a thread, the next time that it runs.
class OneSample {
 public:
  explicit OneSample(pid_t tid);

  [[nodiscard]] bool is_possible() const { return ring_.has_value(); }

  // Null until it has been taken.
  const Sample* poll();

 private:
  UniqueFd event_;
  std::optional<Ring> ring_;
};

}  // namespace profpack::perf
