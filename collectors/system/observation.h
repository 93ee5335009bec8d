#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collectors/model/raw_profile.h"
#include "collectors/system/cgroup_facts.h"
#include "collectors/system/host_facts.h"
#include "collectors/system/identities.h"
#include "collectors/system/memory_map.h"
#include "collectors/system/process_facts.h"
#include "collectors/system/window_watch.h"
#include "collectors/threads/stalls.h"

namespace profpack {

// What a capture saw besides its profiles. Any part may be empty.
struct Observation {
  HostFacts host;
  std::string distribution;
  std::vector<ProcessFacts> processes;
  CgroupFacts cgroup;  // the root's
  std::vector<MemoryMap> memory;
  Window window;
  std::optional<RawProfile> heap_before;
  std::shared_ptr<const std::vector<DumpedThread>> threads;  // null if there was no dump
  std::vector<Stall> stalls;
  std::vector<Immobile> immobile;
  std::map<pid_t, std::vector<std::string>> arguments;  // masked, and only if asked for
  Identities identities;                                // only if they are to be replaced
  std::vector<std::string> notes;                       // what could not be seen, and why

  [[nodiscard]] std::span<const DumpedThread> dump() const {
    return threads ? std::span{*threads} : std::span<const DumpedThread>{};
  }
};

}  // namespace profpack
