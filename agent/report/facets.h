// The labels by which a reader can filter a profile.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "agent/report/stacks.h"

namespace profpack {

struct Facets {
  struct Facet {
    std::string key;
    // A name, and for a process or a thread its id. Both are empty for samples without the label.
    std::vector<std::pair<std::string, std::string>> values;
  };
  std::vector<Facet> facets;
  // Each combination that occurs: for each facet, an index into its values.
  std::vector<std::vector<std::uint32_t>> groups;
  std::vector<std::uint32_t> group_of_sample;
  std::vector<std::string> left_out;  // keys that have too many values to choose among
};

// Leaves out labels that are the same for all samples.
Facets facets_of(const Stacks& stacks);

}  // namespace profpack
