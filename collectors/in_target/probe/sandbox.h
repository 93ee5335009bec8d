// Seccomp filters: finds out which of the probe's system calls they allow, and passes that on to
// the programs that this one executes.
#pragma once

#include <linux/filter.h>

#include "collectors/in_target/probe/settings.h"
#include "collectors/in_target/probe/system_calls.h"

namespace profpack::probe {

// A process cannot read the seccomp filter that it was started under, so this tries the calls in a
// throwaway child, which leaves no core and has no exit signal for the program's `wait` to see.
// Returns the calls that work. It must risk one call without knowing that it is allowed: `clone`.
CallSet try_calls_in_child();

// Examines inherited filters. Call once, before any system call outside kLoaderCalls.
void learn_inherited_filters(const Settings& settings);

// Puts what was learned into the environment. Call after libc's start-up and before `main`.
void announce_inherited_filters();

// Call just before the program adds a filter, or with null for strict mode.
void before_sandbox(const sock_fprog* filter);

// Records in the region which features the filters rule out.
void describe_filters(region::Header& header);

}  // namespace profpack::probe
