// Turns a probe's record of a crash into a Crash, which owns the modules of its frames.
#pragma once

#include "collectors/link/crash_record.h"
#include "collectors/threads/crash.h"

namespace profpack {

// While the process waits in the probe, this reads all its threads, and stops none. If it has
// ended, or its memory may not be read, the stacks are those that the probe recorded.
Crash read_crash(const ProcessLabel& label, const FileOrigin& origin,
                 const std::shared_ptr<const ProbeRegion>& region, const CrashRecord& record,
                 bool with_data);

}  // namespace profpack
