// The gperftools engine: one thread that calls gperftools when an agent asks. Those calls lock and
// allocate, so no handler or hook can make them. Where the engine is off, none of this does
// anything.
#pragma once

#include "collectors/in_target/probe/settings.h"

namespace profpack::probe::engine {

// Before any library has run. It may start the program afresh: see preload.h.
void prepare(const Settings& settings, char** argv, char** environment);

// After the libraries' constructors and before the program's. False if the engine is off.
bool start();

// As the program exits: takes the last figures and ends the thread.
void finish();

// For a call that the kernel allows only to a process of one thread. `resume` follows a true
// `pause`.
bool pause();
void resume();

// The program is adding a seccomp filter. It might forbid the engine's calls, and a thread outside
// it would be a hole in it.
void leave_sandbox();

}  // namespace profpack::probe::engine
