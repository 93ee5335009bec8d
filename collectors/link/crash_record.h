#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "collectors/link/probe_region.h"
#include "collectors/region/crash_layout.h"

namespace profpack {

// What a probe has recorded of its process's crash, copied out and checked.
struct CrashRecord {
  std::chrono::system_clock::time_point time;
  pid_t inner_pid = 0;
  std::vector<region::HaltedThread> threads;  // the first is the one whose signal ends the process
};

// Empty if there was no crash, or if the region is gone or the record damaged.
std::optional<CrashRecord> read_crash_record(const ProbeRegion& region);

}  // namespace profpack
