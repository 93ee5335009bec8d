// What changed from one bundle to another. Functions are matched by name, so neither addresses nor
// builds matter.
#pragma once

#include <optional>
#include <string>

#include "agent/analysis/input.h"
#include "agent/analysis/top.h"
#include "agent/report/summary.h"

namespace profpack {

// Also brings the profiles of the two to the same names and units, and withdraws those
// that were not compared, so that a page drawn from them shows the same comparison.
views::Diff compare(Input& before, Input& after, const std::optional<std::string>& only_profile,
                    const Listing& listing);

std::string diff_text(const views::Diff& diff, Style style);

}  // namespace profpack
