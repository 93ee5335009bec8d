// Reads the blocks that steady.cc allocates, whose sizes spell their stacks.
#pragma once

#include "testing.h"

namespace profpack::test::faults {

// Returns how many stacks were whole. One that is not must say so, and be true as far as it goes.
inline int check_paths(const OpenedProfile& heap) {
  int whole = 0;
  const OpenedProfile blocks = heap.under("go_on");
  for (const OpenedSample& sample : blocks.samples) {
    std::vector<std::string> expected{"go_on"};
    for (long path = std::stol(sample.labels.at("bytes")); path > 1; path /= 2) {
      expected.insert(expected.end(), {path % 2 == 0 ? "turn_0" : "turn_1", "go_on"});
    }
    expected.emplace_back("allocate_on_every_path");
    std::vector<std::string> found = sample.functions;
    if (found.back() == "[truncated]") {
      found.pop_back();
      expected.resize(std::min(expected.size(), found.size()));
    } else {
      ++whole;
    }
    found.resize(expected.size());
    if (found != expected) FAIL("a false stack for ", sample.labels.at("bytes"), " bytes");
  }
  return whole;
}

}  // namespace profpack::test::faults
