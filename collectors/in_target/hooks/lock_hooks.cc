// Mutexes, rwlocks and condition variables: the waits that have a holder.
#include <pthread.h>
#include <threads.h>

#include <type_traits>

#include "collectors/in_target/libc/locks.h"
#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/lock_debt.h"
#include "collectors/in_target/probe/wait_sampler.h"

using namespace profpack;
using namespace profpack::probe;
using region::StackEnd;
using region::WaitKind;

namespace {

// What is known of a wait at its start. It fits in two registers, so that the functions below can
// end in tail calls and use no stack while recording.
struct LockWait {
  std::uint64_t start_ns;
  bool is_timed;
  bool is_shared;
  bool charges_holder;
  bool has_account;
};

LockWait begin_wait(const void* lock, bool is_shared) {
  const bool charges_holder = mutex_profile_is_on();
  if (!charges_holder && !block_profile_is_on() && !lock_trace::is_on()) return {};
  const std::uint64_t start = monotonic_ns();
  return {start, true, is_shared, charges_holder,
          charges_holder && lock_debt::start_waiting(lock, start)};
}

// Returns `result`.
[[gnu::noinline]] int end_wait(const void* lock, LockWait wait, int error, int result) {
  const std::uint64_t end = monotonic_ns(wait.start_ns);
  // No holder caused the time since the last unlock. After a timeout there is still a holder, which
  // is charged when it unlocks.
  if (wait.has_account && (wait.is_shared || error != ETIMEDOUT)) {
    charge_nobody(wait.is_shared ? StackEnd::kSharedLock : StackEnd::kHandoff,
                  lock_debt::stop_and_collect(lock, end));
  } else if (wait.has_account) {
    lock_debt::stop_waiting(lock, end);
  }
  if (succeeded_or_timed_out(error)) {
    if (wait.charges_holder && !wait.has_account)
      charge_nobody(StackEnd::kLost, end - wait.start_ns);
    record_wait(WaitKind::kLock, end - wait.start_ns);
    lock_trace::note_wait(lock, wait.start_ns, end);
  }
  return result;
}

// C11's calls wrap the pthread ones, with other result codes.
int as_error_number(int result) {
  if (result == thrd_success) return 0;
  return result == thrd_timedout ? ETIMEDOUT : EINVAL;
}

// Times the wait for a lock that was found taken.
template <Symbol kLock, typename Lock, typename... Deadline>
[[gnu::noinline]] int wait_for_lock(Lock* lock, Deadline... deadline) {
  const LockWait wait = begin_wait(lock, libc::is_process_shared(lock));
  if (!wait.is_timed) return call_next<kLock>(lock, deadline...);
  const int result = call_next<kLock>(lock, deadline...);
  return end_wait(lock, wait, std::is_same_v<Lock, mtx_t> ? as_error_number(result) : result,
                  result);
}

// The stack is walked after the unlock, so that the waiters do not wait for that too.
template <Symbol kUnlock, typename Lock>
[[gnu::noinline]] int unlock_and_charge(Lock* lock) {
  const std::uint64_t debt_ns = lock_debt::collect(lock);
  lock_trace::note_release(lock);
  const int result = call_next<kUnlock>(lock);
  if (debt_ns != 0) charge_holder(debt_ns);
  return result;
}

template <Symbol kUnlock, typename Mutex>
int unlock_mutex(Mutex* mutex) {
  libc::note_owner(mutex, 0);
  return !libc::may_have_waiters(mutex) ? call_next<kUnlock>(mutex)
                                        : unlock_and_charge<kUnlock>(mutex);
}

// A trylock detects every wait. But it has side effects on a robust or priority-aware mutex, it
// costs a single-threaded program an atomic operation, and another library's hook must see the call
// that the program made. In those cases the caller only reads the mutex's state.
template <Symbol kLock>
bool may_try(const void* mutex) {
  return has_region() && has_thread_library && !libc::is_single_threaded() &&
         !libc::is_robust_or_priority_aware(mutex) && next_is_libcs<kLock>();
}

void learn_lock_owner(const pthread_mutex_t& held) {
  if (libc::is_musl() || !libc::is_plain(&held)) return;
  this_thread.lock_owner = next_is_libcs<"pthread_mutex_lock">() ? libc::owner_of(held) : -1;
}

template <Symbol kLock, typename... Deadline>
[[gnu::noinline]] int lock_mutex(pthread_mutex_t* mutex, Deadline... deadline) {
  if (!may_try<kLock>(mutex)) {
    if (libc::is_free(mutex)) return call_next<kLock>(mutex, deadline...);
  } else if (const int error = call_libc<"pthread_mutex_trylock">(mutex); error != EBUSY) {
    if (error == 0 && this_thread.lock_owner == 0) learn_lock_owner(*mutex);
    return error;
  }
  return wait_for_lock<kLock>(mutex, deadline...);
}

// The timed calls refuse a bad deadline even where the lock is free, so they must get to see it.
bool is_valid() { return true; }
bool is_valid(const timespec* deadline) {
  return !is_null(deadline) && deadline->tv_nsec >= 0 && deadline->tv_nsec < 1'000'000'000;
}
bool is_valid(clockid_t clock, const timespec* deadline) {
  return (clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC) && is_valid(deadline);
}

template <libc::Holders kRivals, Symbol kLock, typename... Deadline>
int lock_rwlock(pthread_rwlock_t* lock, Deadline... deadline) {
  if (!has_region() || !is_valid(deadline...)) return call_next<kLock>(lock, deadline...);
  if (!next_is_libcs<kLock>()) {
    if (!libc::is_held_by(kRivals, lock)) return call_next<kLock>(lock, deadline...);
  } else if (const int error = kRivals == libc::kWriter
                                   ? call_libc<"pthread_rwlock_tryrdlock">(lock)
                                   : call_libc<"pthread_rwlock_trywrlock">(lock);
             error != EBUSY) {
    return error;
  }
  return wait_for_lock<kLock>(lock, deadline...);
}

// Calls `kTake`, which returns 0 if it took the lock. On glibc that is a tail call.
template <auto kTake, typename Lock, typename... Deadline>
int take(Lock* lock, Deadline... deadline) {
  if (!libc::is_musl()) return kTake(lock, deadline...);
  const int error = kTake(lock, deadline...);
  if (error == 0) libc::note_owner(lock, this_thread.tid);
  return error;
}

template <Symbol kName, typename Lock>
int forward(Lock* lock) {
  return call_next<kName>(lock);
}

template <Symbol kLock, typename... Deadline>
int take_mutex(pthread_mutex_t* mutex, Deadline... deadline) {
  return take<lock_mutex<kLock, Deadline...>>(mutex, deadline...);
}

template <Symbol kLock, typename... Deadline>
int take_for_writing(pthread_rwlock_t* lock, Deadline... deadline) {
  return take<lock_rwlock<libc::kAnyone, kLock, Deadline...>>(lock, deadline...);
}

// Waiting on a condition releases the mutex, so the caller is charged as for an unlock.
template <typename Call, typename Predicate>
int wait_for_condition(void* mutex, Call call, Predicate waited) {
  if (libc::may_have_waiters(mutex)) {
    lock_trace::note_release(mutex);
    if (const std::uint64_t debt_ns = lock_debt::collect(mutex)) charge_holder(debt_ns);
  }
  if (!libc::is_musl()) return time_wait(WaitKind::kCondition, call, waited);
  libc::note_owner(mutex, 0);
  const int result = time_wait(WaitKind::kCondition, call, waited);
  if (waited(result)) libc::note_owner(mutex, this_thread.tid);
  return result;
}

template <Symbol kWait, typename... Deadline>
int pthread_condition_wait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                           Deadline... deadline) {
  return wait_for_condition(
      mutex, [=] { return call_next<kWait>(condition, mutex, deadline...); },
      succeeded_or_timed_out);
}

template <Symbol kLock, typename... Deadline>
int c11_lock(mtx_t* mutex, Deadline... deadline) {
  int result = thrd_busy;
  if (may_try<kLock>(mutex)) {
    result = call_libc<"mtx_trylock">(mutex);
  } else if (libc::is_free(mutex)) {
    return call_next<kLock>(mutex, deadline...);
  }
  return result != thrd_busy ? result : wait_for_lock<kLock>(mutex, deadline...);
}

template <Symbol kWait, typename... Deadline>
int c11_condition_wait(cnd_t* condition, mtx_t* mutex, Deadline... deadline) {
  return wait_for_condition(
      mutex, [=] { return call_next<kWait>(condition, mutex, deadline...); },
      [](int result) { return succeeded_or_timed_out(as_error_number(result)); });
}

}  // namespace

PROFPACK_HOOK int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  const std::int32_t owner = this_thread.lock_owner;
  if (owner > 0 && libc::take_plain_mutex(mutex, owner)) return 0;
  return take_mutex<"pthread_mutex_lock">(mutex);
}

PROFPACK_HOOK int pthread_mutex_timedlock(pthread_mutex_t* mutex, const timespec* until) noexcept {
  return take_mutex<"pthread_mutex_timedlock">(mutex, until);
}

PROFPACK_HOOK int pthread_mutex_clocklock(pthread_mutex_t* mutex, clockid_t clock,
                                          const timespec* until) noexcept {
  if (!is_valid(clock, until)) return call_next<"pthread_mutex_clocklock">(mutex, clock, until);
  return take_mutex<"pthread_mutex_clocklock">(mutex, clock, until);
}

// These three never wait, and are hooked only to note the owner.
PROFPACK_HOOK int pthread_mutex_trylock(pthread_mutex_t* mutex) noexcept {
  return take<forward<"pthread_mutex_trylock", pthread_mutex_t>>(mutex);
}

PROFPACK_HOOK int pthread_rwlock_trywrlock(pthread_rwlock_t* lock) noexcept {
  return take<forward<"pthread_rwlock_trywrlock", pthread_rwlock_t>>(lock);
}

PROFPACK_HOOK int mtx_trylock(mtx_t* mutex) { return take<forward<"mtx_trylock", mtx_t>>(mutex); }

PROFPACK_HOOK int pthread_mutex_unlock(pthread_mutex_t* mutex) noexcept {
  return unlock_mutex<"pthread_mutex_unlock">(mutex);
}

PROFPACK_HOOK int pthread_rwlock_rdlock(pthread_rwlock_t* lock) noexcept {
  return lock_rwlock<libc::kWriter, "pthread_rwlock_rdlock">(lock);
}

PROFPACK_HOOK int pthread_rwlock_timedrdlock(pthread_rwlock_t* lock,
                                             const timespec* until) noexcept {
  return lock_rwlock<libc::kWriter, "pthread_rwlock_timedrdlock">(lock, until);
}

PROFPACK_HOOK int pthread_rwlock_clockrdlock(pthread_rwlock_t* lock, clockid_t clock,
                                             const timespec* until) noexcept {
  return lock_rwlock<libc::kWriter, "pthread_rwlock_clockrdlock">(lock, clock, until);
}

PROFPACK_HOOK int pthread_rwlock_wrlock(pthread_rwlock_t* lock) noexcept {
  return take_for_writing<"pthread_rwlock_wrlock">(lock);
}

PROFPACK_HOOK int pthread_rwlock_timedwrlock(pthread_rwlock_t* lock,
                                             const timespec* until) noexcept {
  return take_for_writing<"pthread_rwlock_timedwrlock">(lock, until);
}

PROFPACK_HOOK int pthread_rwlock_clockwrlock(pthread_rwlock_t* lock, clockid_t clock,
                                             const timespec* until) noexcept {
  return take_for_writing<"pthread_rwlock_clockwrlock">(lock, clock, until);
}

PROFPACK_HOOK int pthread_rwlock_unlock(pthread_rwlock_t* lock) noexcept {
  libc::note_owner(lock, 0);
  return lock_debt::may_exist(lock) ? unlock_and_charge<"pthread_rwlock_unlock">(lock)
                                    : call_next<"pthread_rwlock_unlock">(lock);
}

PROFPACK_HOOK int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  return pthread_condition_wait<"pthread_cond_wait">(condition, mutex);
}

PROFPACK_HOOK int pthread_cond_timedwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                                         const timespec* until) {
  return pthread_condition_wait<"pthread_cond_timedwait">(condition, mutex, until);
}

PROFPACK_HOOK int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                                         clockid_t clock, const timespec* until) {
  return pthread_condition_wait<"pthread_cond_clockwait">(condition, mutex, clock, until);
}

PROFPACK_HOOK int mtx_lock(mtx_t* mutex) { return take<c11_lock<"mtx_lock">>(mutex); }

PROFPACK_HOOK int mtx_timedlock(mtx_t* mutex, const timespec* until) {
  return take<c11_lock<"mtx_timedlock", const timespec*>>(mutex, until);
}

PROFPACK_HOOK int mtx_unlock(mtx_t* mutex) { return unlock_mutex<"mtx_unlock">(mutex); }

PROFPACK_HOOK int cnd_wait(cnd_t* condition, mtx_t* mutex) {
  return c11_condition_wait<"cnd_wait">(condition, mutex);
}

PROFPACK_HOOK int cnd_timedwait(cnd_t* condition, mtx_t* mutex, const timespec* until) {
  return c11_condition_wait<"cnd_timedwait">(condition, mutex, until);
}
