// A process cannot read the seccomp filter that it was started under, so the probe tries its calls
// in a throwaway child. That child has no exit signal, which hides it from the program's `wait`,
// and it leaves no core.
#pragma once

#include "collectors/in_target/probe/system_calls.h"

namespace profpack::probe {

// Returns the calls that work. It must risk one call without knowing that it is allowed: `clone`.
CallSet try_calls_in_child();

}  // namespace profpack::probe
