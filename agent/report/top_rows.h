// What a profile is charged to, and the summary's lines for it.
#pragma once

#include <string>
#include <vector>

#include "agent/report/call_site.h"

namespace profpack {

Blame blame_in(std::string_view profile, const Stacks& stacks);

// The function that each sample is charged to, as in the findings. Refers to the stacks.
class SampleSites {
 public:
  SampleSites(const Stacks& stacks, Blame blame);

  [[nodiscard]] std::uint32_t of(const Stacks::Sample& sample) const;

 private:
  const Stacks& stacks_;
  SiteFinder blamed_;
  SiteFinder working_;  // for the time in which a thread did not wait
  std::vector<CodeKind> kinds_;
};

struct TopRow {
  std::string name;
  double value;
  bool is_in_total = true;
};

// The largest first, in the default column. For kWork a row is a function, with its own time. For
// the others it is a site, between what it called and its caller.
std::vector<TopRow> top_rows(const Stacks& stacks, Blame blame, std::size_t most);

}  // namespace profpack
