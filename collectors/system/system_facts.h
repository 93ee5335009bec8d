// Facts about a target and its host that are no profile: what findings and system/ are made of.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collectors/system/cgroup_facts.h"
#include "collectors/system/changes.h"
#include "collectors/system/host_facts.h"
#include "collectors/system/identities.h"
#include "collectors/system/memory_map.h"
#include "collectors/system/process_facts.h"
#include "collectors/threads/stalls.h"

namespace profpack {

// What a capture saw besides its profiles. Any part may be empty.
struct SystemFacts {
  HostFacts host;
  std::string distribution;
  std::vector<ProcessFacts> processes;
  CgroupFacts cgroup;  // the root's
  std::vector<MemoryMap> memory;
  Changes window;
  std::shared_ptr<const std::vector<DumpedThread>> threads;  // null if there was no dump
  std::vector<Stall> stalls;
  std::vector<Immobile> immobile;
  std::map<pid_t, std::vector<std::string>> arguments;  // masked, and only if asked for
  Identities identities;                                // only if they are to be replaced
  std::vector<std::string> notes;                       // what could not be seen, and why

  [[nodiscard]] std::span<const DumpedThread> dump() const {
    return threads ? std::span{*threads} : std::span<const DumpedThread>{};
  }

  // For processes that turn out to have gained privileges while they were being read.
  void forget(const std::set<pid_t>& pids) {
    const auto by_key = [&](const auto& entry) { return pids.contains(entry.first); };
    const auto of_process = [&](const auto& entry) { return pids.contains(entry.label.pid); };
    const auto of_thread = [&](const auto& entry) {
      return pids.contains(entry.label.process.pid);
    };
    std::erase_if(window.trends, by_key);
    std::erase_if(arguments, by_key);
    std::erase_if(processes, of_process);
    std::erase_if(memory, of_process);
    std::erase_if(window.runners, of_thread);
    std::erase_if(immobile, of_thread);
    std::erase_if(stalls, [&](const Stall& stall) {
      return std::ranges::any_of(stall.threads, of_thread) ||
             (stall.holder && of_thread(*stall.holder));
    });
  }
};

}  // namespace profpack
