// The signal of the probe's timers is one that glibc keeps for itself, to make all threads follow
// a change of user. So a program cannot handle, block or wait for it through libc, and nobody sends
// it from outside. glibc's handler passes over what glibc did not send, and the probe's handler
// hands it what it did. All of this is signal-safe.
#pragma once

#include "collectors/in_target/probe/kernel_action.h"

#pragma GCC visibility push(hidden)
namespace profpack::probe {

// Puts the probe's handler in front of the present action. False if that failed.
bool borrow_timer_signal();

// glibc installs its handler as the first thread is created. This takes the signal back.
void keep_timer_signal();

// For a program that sets or asks for the signal's action by number. Returns minus the error.
long change_timer_signal(const KernelAction* action, KernelAction* previous);

}  // namespace profpack::probe
#pragma GCC visibility pop
