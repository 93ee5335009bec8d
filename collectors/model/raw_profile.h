#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collectors/base/obstacle.h"
#include "collectors/model/profile_shape.h"
#include "collectors/model/raw_trace.h"
#include "collectors/model/stack.h"

namespace profpack {

struct RawSample {
  Stack stack;
  std::vector<std::int64_t> values;  // one for each sample type, already scaled
  std::vector<Label> labels;
  std::optional<Stack> creator;  // of a thread, for the dump

  [[nodiscard]] const std::string& pid() const {
    return std::get<std::string>(labels.front().value);
  }
};

// What a collector yields. Naming, encoding and packing come after, once for all of them.
struct RawProfile {
  ProfileShape shape;
  std::string source;
  std::string covers;
  std::vector<RawSample> samples;
  std::uint64_t lost = 0;      // events whose stacks were dropped
  std::vector<Obstacle> gaps;  // any makes the profile partial
  std::string note;            // for the manifest
  bool is_estimate = false;
  bool misses_frees = false;
  std::shared_ptr<RawTrace> trace;                 // instead of samples
  std::map<std::string, std::string> attachments;  // more files for the bundle, by path
  std::optional<std::uint64_t> allocator_slack;    // resident but free, where the allocator says so
};

inline void add_gap(RawProfile& profile, Obstacle gap) {
  if (std::ranges::count(profile.gaps, gap) == 0) profile.gaps.push_back(std::move(gap));
}

// Every sample's labels start with these.
inline std::vector<Label> labels_of(const ProcessLabel& process) {
  return {{"pid", std::to_string(process.pid)}, {"process", process.name}};
}

inline std::vector<Label> labels_of(const ThreadLabel& thread) {
  std::vector<Label> labels = labels_of(thread.process);
  if (thread.tid != 0) {
    labels.push_back({"tid", std::to_string(thread.tid)});
    labels.push_back({"thread", thread.name});
  }
  return labels;
}

}  // namespace profpack
