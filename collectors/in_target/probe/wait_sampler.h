// Records waits: for the block profile under the waiter, for the mutex profile under the holder.
// Values are scaled as they are recorded, so totals stay right when a rate changes.
#pragma once

#include <cstdint>

#include "collectors/in_target/probe/probe_state.h"

namespace profpack::probe {

// Whether a wait that starts now is worth timing.
bool block_profile_is_on();
bool mutex_profile_is_on();

// A wait of at least the block rate is always recorded; a shorter one in proportion to its length.
void record_wait(region::WaitKind kind, std::uint64_t delay_ns);

// Charges the calling stack, which has just released a lock, with its waiters' total delay,
// which is not 0. On a hammered lock, short delays are sampled like short waits.
void charge_holder(std::uint64_t delay_ns);

// Records delay that no stack can be charged with.
void charge_nobody(region::StackEnd why, std::uint64_t delay_ns);

// Times `call`, and records it if `waited(result)`.
template <typename Call, typename Predicate>
auto time_wait(region::WaitKind kind, Call call, Predicate waited) {
  if (!block_profile_is_on()) return call();
  const std::uint64_t start = monotonic_ns();
  const auto result = call();
  if (waited(result)) record_wait(kind, monotonic_ns(start) - start);
  return result;
}

// Whether a pthread call may have waited. Any other error is returned at once.
inline bool succeeded_or_timed_out(int error) {
  return error == 0 || error == ETIMEDOUT || error == EOWNERDEAD;
}

// Lock waits one by one, for as long as an agent is recording a trace.
namespace lock_trace {

bool is_on();

// Call just before releasing a lock that has waiters.
void note_release(const void* lock);

void note_wait(const void* lock, std::uint64_t start_ns, std::uint64_t end_ns);

}  // namespace lock_trace

}  // namespace profpack::probe
