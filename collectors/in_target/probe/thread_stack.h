// Where the calling thread's stack is. The probe reads no other memory when it unwinds.
#pragma once

#include <cstdint>

#include "collectors/unwind/eh_frame.h"

#pragma GCC visibility push(hidden)
namespace profpack::probe {

// Call once, from any thread.
void learn_main_stack();

// Empty if it cannot be told. `sp` is a stack pointer of the thread's, perhaps on another stack.
// Signal-safe.
unwind::AddressRange own_stack(std::uint64_t sp);

}  // namespace profpack::probe
#pragma GCC visibility pop
