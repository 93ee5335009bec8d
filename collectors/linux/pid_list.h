#pragma once

#include <sys/types.h>

#include <vector>

namespace profpack {

// The pid of every process in /proc, and perhaps of some that ended in the last seconds. It is made
// to be called often: listing /proc takes some microseconds for each process on the host.
// Thread-safe.
std::vector<pid_t> list_pids();

}  // namespace profpack
