// Lock waits one by one, for as long as an agent is recording a trace.
#pragma once

#include <cstdint>

namespace profpack::probe::lock_trace {

bool is_on();

// Call just before releasing a lock that has waiters.
void note_release(const void* lock);

void note_wait(const void* lock, std::uint64_t start_ns, std::uint64_t end_ns);

}  // namespace profpack::probe::lock_trace
