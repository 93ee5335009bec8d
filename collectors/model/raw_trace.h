#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "collectors/model/event.h"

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

}  // namespace profpack
