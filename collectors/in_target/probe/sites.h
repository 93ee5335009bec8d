// The table of stacks in the region. Signal-safe and lock-free.
#pragma once

#include "collectors/in_target/probe/arena.h"
#include "collectors/in_target/probe/backtrace.h"
#include "collectors/in_target/probe/probe_state.h"

namespace profpack::probe {

// The site for the stack that called the hook; call it on a side stack. In a full region it is a
// frameless site marked as lost, and 0 only if even the reserve is used up. `key.end` and
// `key.depth` are filled in.
region::Offset site_of_caller(const RegionGuard& guard, region::SiteKey key);

// The same for a stack that is already known.
region::Offset site_of(const RegionGuard& guard, region::SiteKey key, const Backtrace& trace);

// The site for events that have no stack; `key.end` says why not.
region::Offset frameless_site(const RegionGuard& guard, const region::SiteKey& key);

inline auto& counters_of(region::Offset site) { return arena::at<region::Site>(site).counters; }

}  // namespace profpack::probe
