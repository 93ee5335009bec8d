// A closer look at the futex waits in a dump, which would cost too much for every sample.
#pragma once

#include <span>

#include "collectors/threads/pointer_reader.h"
#include "collectors/threads/view_reader.h"

namespace profpack {

// Finds the waits for locks that record no owner: Rust's, Abseil's, Python's and libc's own. Then
// it gives every futex's address in its wait's `object`, with its variable's name if it has one.
void identify_futexes(std::span<DumpedThread> threads, const ProcessView& process,
                      const AddressSpace& space, const PointerReader& memory);

}  // namespace profpack
