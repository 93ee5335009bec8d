// The findings that need no live process, and so can be had for any bundle.
#pragma once

#include <string_view>

#include "agent/bundle/contents.h"

namespace profpack {

// Replaces any earlier findings of these kinds, and sorts all. A profile that cannot be read
// gives none.
void add_profile_findings(Contents& contents);

bool is_profile_finding(std::string_view kind);

}  // namespace profpack
