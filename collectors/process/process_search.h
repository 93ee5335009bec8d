#pragma once

#include <memory>
#include <string>

#include "process.h"

namespace profpack {

// The process that a pid or a name stands for. A name is that of the process, of its program or of
// its first argument; if all that match form one tree, it means the root.
// Throws Unavailable, with the cause, unless it is one live process that this user may inspect.
std::shared_ptr<const Process> find_process(const std::string& pid_or_name);

}  // namespace profpack
