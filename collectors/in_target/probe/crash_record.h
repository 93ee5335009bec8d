// The threads of a process that is dying: their records in the region, and holding them still.
//
// No agent stops them, since one that hung would keep the process from dying. A sleeping thread is
// left alone. A running one halts at its timer's next tick, and is let go just before the end, so
// that a core has it in its own code. Signal-safe.
#pragma once

#include <csignal>

#include "collectors/in_target/probe/backtrace.h"
#include "collectors/region/crash_layout.h"

#pragma GCC visibility push(hidden)
namespace profpack::probe {

inline bool is_dying() { return load(process.stage) != Stage::kLiving; }

// False if another thread has crashed already.
bool begin_dying();

// For the calling thread. Null if the region has no room. The record has no stack yet.
region::HaltedThread* record_crash(const RegionGuard& guard, const siginfo_t& info,
                                   const unwind::Registers& at, bool is_first);
void record_stack(const RegionGuard& guard, const unwind::Registers& at,
                  region::HaltedThread& thread);

// Between these two, `halt_if_asked` does not return.
void halt_running_threads();
void release_halted_threads();

// From a timer's tick.
void halt_if_asked(const RegionGuard& guard, const ucontext_t& context);

// For a thread that is about to end the process. If another has crashed, that one ends it.
void yield_to_crash();

}  // namespace profpack::probe
#pragma GCC visibility pop
