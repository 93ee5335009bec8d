// Counts signals, for a thread to act on outside the handler. A handler that the program had
// before still runs, and a forked child gets the signal as if nothing watched it. Thread-safe.
#pragma once

#include <cstdint>

#include "agent/library/kernel.h"
#include "agent/library/status.h"

namespace profpack::library {

// Each call that succeeds needs one of `unwatch_signal`. The last puts the earlier action back.
Status watch_signal(int signal);
void unwatch_signal(int signal);

std::uint32_t times_raised(int signal);

// A futex that each watched signal increments and wakes. `stir` does the same without a signal.
const Futex& events();
void stir();

}  // namespace profpack::library
