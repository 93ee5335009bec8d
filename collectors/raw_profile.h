#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "obstacle.h"
#include "profile_shape.h"
#include "stack.h"

namespace profpack {

struct RawSample {
  Stack stack;
  std::vector<std::int64_t> values;  // one for each sample type, already scaled
  std::vector<Label> labels;
};

// What a collector yields. Naming, encoding and packing come after, once for all of them.
struct RawProfile {
  ProfileShape shape;
  std::string source;
  std::string covers;
  std::vector<RawSample> samples;
  std::uint64_t lost = 0;      // events whose stacks were dropped
  std::vector<Obstacle> gaps;  // any makes the profile partial
};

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
