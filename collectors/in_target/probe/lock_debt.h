// How long a lock's waiters have waited, in sum, since anyone was last charged for it.
//
// One atomic word per contended lock holds the number of waiters n and the sum S of the times
// from which they are uncharged. At time t the debt is n*t - S, and collecting it sets S to n*t.
// So every nanosecond of every wait is collected exactly once. Lock-free.
#pragma once

#include <cstdint>

#include "collectors/in_target/probe/probe_state.h"

namespace profpack::probe::lock_debt {

// False if the lock's word is in use by another lock. The caller then accounts for its own wait.
bool start_waiting(const void* lock, std::uint64_t now_ns);

// Leaves what this waiter ran up for the next to collect.
void stop_waiting(const void* lock, std::uint64_t now_ns);

// The same, but collects the debt in that one step, since the caller now holds the lock.
std::uint64_t stop_and_collect(const void* lock, std::uint64_t now_ns);

inline bool may_exist(const void* lock) {
  return load(slot_for(process.lock_debts, scatter(address_of(lock)))) != 0;
}

// The debt in nanoseconds, which is then settled.
std::uint64_t collect(const void* lock);

}  // namespace profpack::probe::lock_debt
