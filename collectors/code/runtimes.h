// What a runtime with a JIT must be told, for its generated code to have frames and names.
#pragma once

#include <optional>

#include "collectors/base/obstacle.h"
#include "collectors/linux/process.h"

namespace profpack {

// Empty if the process is no such runtime, or has all that it needs.
std::optional<Obstacle> missing_runtime_flags(const Process& process);

// Whether all its code that has no unwind tables is known to keep frame pointers, as Node's does.
bool runtime_keeps_frame_pointers(const ProcessView& process);

}  // namespace profpack
