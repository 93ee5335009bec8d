// The summary's lines for one profile.
#pragma once

#include <string>
#include <vector>

#include "agent/report/call_site.h"

namespace profpack {

struct TopRow {
  std::string name;
  double value;
  bool is_in_total = true;
};

// The largest first, in the default column. For kWork a row is a function, with its own time. For
// the others it is a site, between what it called and its caller.
std::vector<TopRow> top_rows(const Stacks& stacks, Blame blame, std::size_t most);

}  // namespace profpack
