// A finding's share of the trouble is its part of the time in which the target's threads were busy:
// running, waiting for a CPU, or blocked in the middle of their work.
#pragma once

#include "agent/bundle/contents.h"

namespace profpack {

// A target that is seldom busy has little trouble to explain, so the whole is at least the window.
double share_of(double time_ns, double busy_ns, double window_ns);

// Without a wall profile there is no share.
void set_share(manifest::Finding& finding, const Contents& contents, double time_ns);

// The busy time that the wall profile has in waits for locks.
double time_on_locks(const Contents& contents);

}  // namespace profpack
