// Checks what the probe says of a heap against what the process really has.
#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "collectors/model/raw_profile.h"
#include "collectors/target/member.h"

namespace profpack {

// For the processes of one reading, which share its time and what is learned of their programs.
class HeapChecker {
 public:
  struct Verdict {
    HeapCheck check;
    std::optional<Obstacle> gap;
    double unseen_bytes = 0;
  };

  // Without a snapshot, it tells what a probe would miss.
  Verdict judge(Member& member, const ProbeSnapshot* snapshot);

 private:
  struct Subject;

  Verdict find_unseen(const Subject& subject);
  std::string_view built_in_allocator(const std::set<const Module*>& modules);

  Clock::time_point deadline_ = Clock::now() + 500ms;  // for reading pages
  std::map<std::shared_ptr<const Image>, std::string_view> built_in_;
};

}  // namespace profpack
