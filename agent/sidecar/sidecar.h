#pragma once

#include <sys/types.h>

namespace profpack {

// Answers the library in process `host`, until that exits or calls exec. Call it while this process
// has one thread, and exit right after: calls may still be under way.
void run_sidecar(pid_t host);

}  // namespace profpack
