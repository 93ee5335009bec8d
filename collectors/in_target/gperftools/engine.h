// This folder is the gperftools engine: one thread that calls gperftools when an agent asks. Those
// calls lock and allocate, so no handler or hook can make them. With the engine off, these
// functions do nothing.
#pragma once

#include "collectors/in_target/probe/settings.h"

namespace profpack::probe::engine {

// Before any library has run. It may re-execute the program: see restart_if_tcmalloc_clashes.
void prepare(const Settings& settings, char** argv, char** environment);

// After the libraries' constructors and before the program's. False if the engine is off.
bool start();

// As the program exits: takes the last figures and ends the thread.
void finish();

// Ends the thread around a call that needs a single-threaded process. If `pause` returns true, call
// `resume` afterwards.
bool pause();
void resume();

// Ends the thread for good, as the program is adding a seccomp filter. The filter might forbid the
// engine's calls, and a thread that it did not cover would be a hole in the sandbox.
void leave_sandbox();

}  // namespace profpack::probe::engine
