#pragma once

#include <csignal>

namespace profpack::probe {

// The hook for sigaltstack.
[[gnu::visibility("hidden")]] int set_signal_stack(const stack_t* stack, stack_t* previous);

}  // namespace profpack::probe
