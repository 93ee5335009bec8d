#pragma once

#include <map>
#include <optional>
#include <span>

#include "collectors/profiles/outcome.h"

namespace profpack {

// What the heap profile knows.
struct LiveHeap {
  static LiveHeap of(std::span<const Outcome> outcomes);

  std::map<pid_t, double> bytes;  // only of the processes for which it is believed
  double total = 0;
  bool is_complete = false;  // if not, missed blocks would be counted as slack
  double rate = 0;
  std::optional<double> exact_slack;  // the allocator's own count of its free memory
};

}  // namespace profpack
