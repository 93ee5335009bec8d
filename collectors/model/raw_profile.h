#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "collectors/base/obstacle.h"
#include "collectors/model/event.h"
#include "collectors/model/profile_shape.h"
#include "collectors/model/stack.h"

namespace profpack {

// A timeline of one process, not yet named or encoded.
struct ProcessTrace {
  struct Change {
    Clock::time_point time;
    RunState state;
  };
  struct Sample {
    Clock::time_point time;
    const Stack* stack;  // in RawTrace::stacks
  };
  struct Thread {
    std::string name;
    std::vector<Change> changes;
    std::vector<Sample> samples;
    std::vector<LockWait> lock_waits;
  };
  struct Reading {
    Clock::time_point time;
    std::uint64_t resident_bytes;
    std::uint64_t threads;
    double busy_cores;
  };

  std::string name;
  std::map<pid_t, Thread> threads;
  std::vector<Reading> readings;
};

struct RawTrace {
  std::map<pid_t, ProcessTrace> processes;
  std::set<Stack> stacks;
  Clock::time_point end;
  std::uint64_t events = 0;
};

// How one process's part of the heap profile compares with the kernel's figures for it.
struct HeapCheck {
  enum class Misses : std::uint8_t { kNothing, kAllocations, kFrees };
  struct Footprint {
    std::uint64_t anonymous_bytes;  // resident or swapped out
    std::uint64_t data_bytes;       // mapped, touched or not
    std::uint64_t threads;
  };

  Misses misses = Misses::kNothing;
  bool has_older_blocks = false;  // from before a fork or an injection, or while sampling was off
  std::optional<Footprint> footprint;  // empty once it has ended
};

// The kernel's figures for one process's part of the resident profile.
struct ResidentCheck {
  ProcessLabel process;
  Duration length;
  double growth;
  double late_growth;  // since the profile's baseline, which is about halfway
  bool includes_start_up;
  bool has_ended = false;
};

// The resident profile's label `memory`, for pages that count in other processes too.
inline constexpr auto kSharedWithOthers = "shared with others";

struct RawSample {
  ThreadLabel owner;  // with a tid, or a pid too, of 0 if it belongs to no one
  Stack stack;
  std::vector<std::int64_t> values;  // one for each sample type, already scaled
  SharedVector<Label> labels;        // besides the owner's
  std::optional<Stack> creator;      // in a thread dump: the stack that created the thread

  [[nodiscard]] pid_t pid() const { return owner.process.pid; }
};

// Whether a thread's registers are the same from one CPU sample to the next.
class Repetition {
 public:
  void add(std::uint8_t registers_hash);
  // The share of samples with registers that an earlier one had.
  [[nodiscard]] double share() const { return samples_ == 0 ? 0 : repeats_ / samples_; }

 private:
  std::vector<std::uint8_t> states_;
  double samples_ = 0;
  double repeats_ = 0;
};

// What a collector yields. It is symbolized, encoded and packed later, with the others.
struct RawProfile {
  ProfileShape shape;
  std::string source;
  std::string covers;
  std::vector<RawSample> samples;
  std::uint64_t lost = 0;      // events whose stacks were dropped
  std::vector<Obstacle> gaps;  // any makes the profile partial
  std::string note;            // for the manifest
  bool is_estimate = false;
  bool is_contradicted = false;  // by the process's own figures, so that no site stands for it
  std::map<pid_t, HeapCheck> heap_checks;
  std::map<pid_t, ResidentCheck> resident_checks;
  std::shared_ptr<RawProfile> baseline;            // an earlier state, of the stacks that changed
  std::shared_ptr<RawTrace> trace;                 // instead of samples
  std::map<std::string, std::string> attachments;  // more files for the bundle, by path
  std::optional<std::uint64_t> allocator_slack;    // resident but free, where the allocator says so
  std::map<pid_t, Repetition> repetition;          // by tid
  std::set<std::shared_ptr<const Module>> modules;  // of its frames, unless a catalog owns them

  void forget(const std::set<pid_t>& pids);
};

void add_gap(RawProfile& profile, Obstacle gap);

// All of a sample's labels, in the order that they are encoded.
std::vector<Label> labels_of(const RawSample& sample);

}  // namespace profpack
