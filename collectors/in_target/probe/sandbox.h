// Seccomp filters: finds out which of the probe's system calls they allow, and passes that on to
// the programs that this one executes.
#pragma once

#include <linux/filter.h>

#include <cstdint>

#include "collectors/in_target/probe/settings.h"

namespace profpack::probe {

// For the filters that were there before the probe. Call once, before any call but the loader's.
void learn_inherited_filters(const Settings& settings);

// Call once libc has started, and before the program has.
void announce_inherited_filters();

// Call just before the program adds a filter, or with null for strict mode.
void before_sandbox(const sock_fprog* filter);

// Tells the agent, through a new region, what the filters cost.
void describe_filters(region::Header& header);

}  // namespace profpack::probe
