// The handler for the signals of a crash. It stands in for the default action, and only for that:
// it is installed while the program's action is SIG_DFL, is reported as SIG_DFL, and never calls a
// handler of the program's. It ends the process by the same signal, with the same registers.
// All of this is signal-safe.
#pragma once

#include "collectors/in_target/probe/system_calls.h"
#include "collectors/in_target/probe/timer_signal.h"

#pragma GCC visibility push(hidden)
namespace profpack::probe {

inline constexpr CallSet kCallsToDie =
    set_of({SYS_getpid, SYS_gettid, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn,
            SYS_rt_tgsigqueueinfo});

bool is_crash_signal(int signal);

// Children inherit both. Stopping is permanent.
void start_catching_crashes();
void stop_catching_crashes(const Permit& permit);
bool catches_crashes();

// Call after a signal's action has changed. If it is now the default, the handler takes its place.
void catch_if_default(int signal);

// The action that the program had left, if `handler` is the one that took its place. Else null.
const KernelAction* default_behind(int signal, const void* handler);

}  // namespace profpack::probe
#pragma GCC visibility pop
