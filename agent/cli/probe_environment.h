#pragma once

#include <string>
#include <vector>

#include "collectors/base/obstacle.h"
#include "collectors/link/region_inbox.h"
#include "collectors/region/region_layout.h"

namespace profpack {

// This process's environment, changed so that a command loads the probe with these rates and, if
// there is an inbox, hands its region to it. Throws if the probe is not where it belongs.
// `with_gperftools` turns that engine on, and preloads tcmalloc unless `program` (the command's
// first word) links it. Throws Unavailable if the machine has none.
std::vector<std::string> environment_with_probe(const region::Rates& rates,
                                                const RegionInbox* inbox, bool with_gperftools,
                                                const std::string& program);

// These ask the loader which tcmalloc a command would get, and run none of the command's code.
// Only a build that can sample counts. `program` is a path, or a name to be found in PATH.
bool links_tcmalloc(const std::string& program);
bool can_preload_tcmalloc();
Obstacle no_tcmalloc();

}  // namespace profpack
