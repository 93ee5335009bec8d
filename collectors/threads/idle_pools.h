// In some pools the idle workers wait for a lock, and the one that has it waits for work. That
// looks like a stall, and must be told from one.
#pragma once

#include <span>

#include "collectors/threads/stalls.h"

namespace profpack {

// Sets `may_be_idle`. For a lock with no recorded owner it also looks for a likely `holder`: a
// thread that is elsewhere in the function where the others wait.
void find_idle_pools(std::span<Stall> stalls, std::span<const DumpedThread> dump);

}  // namespace profpack
