// The profiles as the report's script takes them. web/types.d.ts describes the JSON.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>

#include "agent/report/call_site.h"
#include "agent/report/stacks.h"
#include "agent/report/timeline.h"

namespace profpack {

struct PageProfile {
  std::string name;
  std::string total;
  std::string about;
  Stacks stacks;
  // In a comparison, the factors for the old and the new values. The columns then come twice: all
  // of the old ones, and all of the new.
  std::optional<std::array<double, 2>> scales;
  std::optional<Timeline> timeline;  // of `stacks`
  Blame blame = Blame::kWork;
};

inline constexpr std::size_t kMostPageDataBytes = 16 << 20;

// Safe inside a script element. To stay within `most_bytes`, the lightest stacks become "[pruned]",
// which keeps every total right.
std::string page_data(std::span<const PageProfile> profiles,
                      std::size_t most_bytes = kMostPageDataBytes);

}  // namespace profpack
