// A lock's debt: the total time that its waiters have waited and that no holder was charged for.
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

// Leaves this waiter's share of the debt for the next holder's unlock.
void stop_waiting(const void* lock, std::uint64_t now_ns);

// Stops waiting and collects the debt in one step, for a caller that now holds the lock.
std::uint64_t stop_and_collect(const void* lock, std::uint64_t now_ns);

inline bool may_exist(const void* lock) {
  return load(slot_for(process.lock_debts, scatter(address_of(lock)))) != 0;
}

// Returns the debt in nanoseconds, and resets it.
std::uint64_t collect(const void* lock);

}  // namespace profpack::probe::lock_debt
