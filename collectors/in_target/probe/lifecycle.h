// This folder is the probe's core: the region's writer, the samplers, the stack walker, the timers
// and symbol lookup. hooks/ and gperftools/ call into it, and it includes neither.
//
// This header starts the probe, with the program or by injection. A forked child starts afresh by
// itself. Whatever fails, the program runs on, unprofiled.
#pragma once

#include "collectors/in_target/probe/settings.h"

namespace profpack::probe {

// For a preloaded probe, from its constructor.
void start_profiling(const Settings& given);

// For an injected probe. Returns null, or why it cannot start.
const char* attach(const region::Rates& rates, const region::Injection& lease);

// Call once libc has started. A program that does not start through libc gets no timers and
// no crash handler: its runtime sets up signals by inline system calls, and would not expect them.
void before_main();

}  // namespace profpack::probe
