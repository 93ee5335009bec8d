#pragma once

#include <string>
#include <vector>

#include "region_inbox.h"
#include "region_layout.h"

namespace profpack {

// This process's environment, changed so that a command loads the probe with these rates and, if
// there is an inbox, hands its region to it. Throws if the probe is not where it belongs.
std::vector<std::string> environment_with_probe(const region::Rates& rates,
                                                const RegionInbox* inbox);

}  // namespace profpack
