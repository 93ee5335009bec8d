// Reads many bundles, several at a time, and merges them.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "agent/analysis/bundle_list.h"

namespace profpack {

// What to take of a process that is in several bundles.
enum class Repeats : std::uint8_t {
  kLast,  // its last bundle
  kSpan,  // its last bundle, minus the running totals of its first
  kSum,   // all, as pprof does
};

struct MergeListener {
  std::function<void(const std::string& name, const std::string& problem)> on_skip;
  std::function<void(std::size_t read, std::size_t all)> on_progress;
};

struct Merged {
  Contents contents;
  bool is_complete = false;  // nothing was skipped, and no profile left out
};

// Throws std::runtime_error if no bundle is selected, or none is whole.
Merged merge_all(std::vector<ListedBundle> bundles, const Selector& selector, Repeats repeats,
                 const MergeListener& listener);

}  // namespace profpack
