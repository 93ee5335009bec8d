// collectors/system: facts about a target and its host, for the findings and the bundle's system/.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "collectors/linux/descriptors.h"
#include "collectors/system/cgroup_facts.h"
#include "collectors/system/changes.h"
#include "collectors/system/code_origins.h"
#include "collectors/system/file_systems.h"
#include "collectors/system/identities.h"
#include "collectors/system/memory_map.h"
#include "collectors/threads/crash.h"
#include "collectors/threads/stalls.h"

namespace profpack {

struct HostFacts {
  std::string kernel;
  std::string cpu;
  unsigned cpus = 0;
  std::uint64_t memory_bytes = 0;
  std::vector<std::pair<std::string, std::string>> more;  // load, free memory, settings
};

HostFacts host_facts();

// The name of the target's Linux distribution, which in a container is not the host's. Without a
// target, the agent's. Empty if it is unknown.
std::string distribution_of(const Process* target);

// What /proc says of a process without touching its memory.
struct ProcessFacts {
  ProcessLabel label;
  uid_t user = 0;
  std::optional<std::string> executable;
  std::chrono::system_clock::time_point started;
  std::uint64_t threads = 0;
  std::uint64_t resident_bytes = 0;
  std::optional<std::uint64_t> descriptors;
  DescriptorSurvey descriptor_survey;
  // The files of these names; empty if they may not be read.
  std::string status;
  std::string limits;
  std::string io;

  // Against the soft limits; empty where there is none. The one on threads is for all of a user's.
  [[nodiscard]] std::optional<Use> descriptor_use() const;
  [[nodiscard]] std::optional<Use> thread_use(std::uint64_t users_threads) const;
};

// One for each live process. Past `deadline`, descriptors are counted but not classified.
std::vector<ProcessFacts> process_facts(const ProcessTree& tree, Clock::time_point deadline);

// What a capture saw besides its profiles. Any part may be empty.
struct SystemFacts {
  HostFacts host;
  std::string distribution;
  std::vector<ProcessFacts> processes;
  CgroupFacts cgroup;  // the root's
  std::vector<MemoryMap> memory;
  std::map<pid_t, CodeOrigins> origins;
  std::vector<FileSystem> file_systems;
  std::map<pid_t, Descriptor> awaited;  // by thread, and only with --with-data
  Changes window;
  std::shared_ptr<const std::vector<DumpedThread>> threads;  // null if there was no dump
  std::vector<Stall> stalls;
  std::vector<Crash> crashes;
  std::vector<Immobile> immobile;
  std::map<pid_t, std::vector<std::string>> arguments;  // masked, and only if asked for
  Identities identities;                                // only with --anonymize
  std::set<std::string> runtime_advice;                 // the flags that a JIT lacks
  std::vector<std::string> notes;                       // what could not be seen, and why

  [[nodiscard]] std::span<const DumpedThread> dump() const {
    return threads ? std::span{*threads} : std::span<const DumpedThread>{};
  }

  // Drops the data of processes that gained privileges while they were being read.
  void forget(const std::set<pid_t>& pids);
};

}  // namespace profpack
