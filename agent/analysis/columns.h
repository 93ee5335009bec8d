// Makes two profiles comparable, or says why they are not.
#pragma once

#include <stdexcept>
#include <vector>

#include "agent/formats/profile_totals.h"

namespace profpack {

// The message completes "it was left out, because ...".
class Mismatch : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct ColumnPair {
  int left = 0;
  int right = 0;
};

// The columns that measure the same thing, in the order of `left`. Where their units differ, or
// those of the periods, the coarser is converted in place, which is exact. Throws Mismatch if there
// are none, or if the profiles were sampled by different events.
std::vector<ColumnPair> unify_columns(pprof::Profile& left, pprof::Profile& right);

// Whether `samples` counts things of different weight in the two, once they are unified.
bool have_different_clocks(const pprof::Profile& left, const pprof::Profile& right);

}  // namespace profpack
