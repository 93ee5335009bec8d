#pragma once

#include <map>
#include <vector>

#include "collectors/model/raw_profile.h"
#include "collectors/threads/view_reader.h"

namespace profpack {

// The goroutine profile of at least one thread. `creators` are the stacks that started them.
RawProfile thread_profile(const std::vector<DumpedThread>& threads,
                          const std::map<pid_t, Stack>& creators);

}  // namespace profpack
