// The functions that changed most in a comparison, across all of its profiles.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "agent/report/markup.h"
#include "agent/report/page_data.h"

namespace profpack {

struct Change {
  std::size_t profile = 0;  // an index
  std::string function;     // a site's short name
  double before = 0;        // scaled, in the profile's default column
  double after = 0;
  double share = 0;  // of the larger of the profile's two totals
};

// The largest share first.
std::vector<Change> largest_changes(std::span<const PageProfile> comparisons);

Markup changes_section(std::span<const Change> changes, std::span<const PageProfile> comparisons);

}  // namespace profpack
