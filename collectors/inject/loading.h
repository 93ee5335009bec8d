// Loads the probe into one running process. docs/safety.md explains each step.
#pragma once

#include <functional>

#include "collectors/inject/lease.h"
#include "collectors/linux/thread_stop.h"
#include "collectors/target/process_tree.h"

namespace profpack {

// Only reads. Throws Unavailable with the reason why `load_probe` would refuse.
void check_injectable(const ProcessTree::LiveMember& live, bool despite_seccomp);

// Waits for a safe point until `give_up`. Throws Unavailable.
void load_probe(const ProcessTree::LiveMember& live, const InjectSettings& settings,
                ThreadStopper& stopper, const std::function<bool()>& give_up);

}  // namespace profpack
