// A process cannot read the seccomp filter that it was started under, so the probe tries its calls
// in a throwaway child. That child has no exit signal, which hides it from the program's `wait`,
// and it leaves no core.
#pragma once

#include "collectors/in_target/probe/system_calls.h"

namespace profpack::probe {

// The calls that work. It makes one call of which it cannot know that beforehand: `clone`.
CallSet try_calls_in_child();

}  // namespace profpack::probe
