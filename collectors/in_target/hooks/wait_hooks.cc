// Semaphores, barriers, joins and once-only initialisation: the waits that have no holder.
#include <pthread.h>
#include <semaphore.h>
#include <threads.h>

#include "collectors/in_target/libc/locks.h"
#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/wait_sampler.h"

using namespace profpack::probe;
using profpack::region::WaitKind;

namespace {

// Reads the value, as sem_trywait would skip the cancellation that sem_wait always acts on.
template <Symbol kWait, typename... Deadline>
int wait_for_semaphore(sem_t* semaphore, Deadline... deadline) {
  const auto wait = [=] { return call_next<kWait>(semaphore, deadline...); };
  int value = 0;
  if (!has_region() || (call_libc<"sem_getvalue">(semaphore, &value) == 0 && value > 0)) {
    return wait();
  }
  return time_wait(WaitKind::kSemaphore, wait,
                   [](int result) { return result == 0 || errno != EINVAL; });
}

template <Symbol kJoin, typename... Arguments>
int join(Arguments... arguments) {
  return time_wait(
      WaitKind::kJoin, [=] { return call_next<kJoin>(arguments...); }, succeeded_or_timed_out);
}

}  // namespace

PROFPACK_HOOK int sem_wait(sem_t* semaphore) { return wait_for_semaphore<"sem_wait">(semaphore); }

PROFPACK_HOOK int sem_timedwait(sem_t* semaphore, const timespec* until) {
  return wait_for_semaphore<"sem_timedwait">(semaphore, until);
}

PROFPACK_HOOK int sem_clockwait(sem_t* semaphore, clockid_t clock, const timespec* until) {
  return wait_for_semaphore<"sem_clockwait">(semaphore, clock, until);
}

// The last thread to arrive does not wait, and glibc gives it the special result.
PROFPACK_HOOK int pthread_barrier_wait(pthread_barrier_t* barrier) noexcept {
  return time_wait(
      WaitKind::kBarrier, [=] { return call_next<"pthread_barrier_wait">(barrier); },
      [](int result) { return result == 0; });
}

PROFPACK_HOOK int pthread_join(pthread_t thread, void** result) {
  return join<"pthread_join">(thread, result);
}

PROFPACK_HOOK int pthread_timedjoin_np(pthread_t thread, void** result, const timespec* until) {
  return join<"pthread_timedjoin_np">(thread, result, until);
}

PROFPACK_HOOK int pthread_clockjoin_np(pthread_t thread, void** result, clockid_t clock,
                                       const timespec* until) {
  return join<"pthread_clockjoin_np">(thread, result, clock, until);
}

PROFPACK_HOOK int thrd_join(thrd_t thread, int* result) {
  return join<"thrd_join">(thread, result);
}

PROFPACK_HOOK int pthread_once(pthread_once_t* once, void (*initialise)()) {
  const auto call = [=] { return call_next<"pthread_once">(once, initialise); };
  if (!profpack::libc::is_in_progress(once)) return call();
  return time_wait(WaitKind::kOnce, call, succeeded_or_timed_out);
}
