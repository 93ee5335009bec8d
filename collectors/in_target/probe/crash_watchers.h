// Calls the agents that watch a dying process. region/crash_layout.h has the protocol.
#pragma once

namespace profpack::probe {

// Returns when each has read the process, or their time is up. With none, at once. Signal-safe.
void await_watchers();

}  // namespace profpack::probe
