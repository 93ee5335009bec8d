// The calls that create and cancel threads.
#include <pthread.h>
#include <threads.h>

#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/backtrace.h"
#include "collectors/in_target/probe/cpu_timer.h"
#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/side_stack.h"
#include "collectors/in_target/probe/thread_tracker.h"
#include "collectors/in_target/probe/timer_signal.h"

using namespace profpack::probe;

namespace {

// Ends in a tail call, which leaves no frame of the probe on the thread's stack.
template <typename Result>
Result run_thread(void* slot) {
  auto& launch = *static_cast<Launch*>(slot);
  if (profpack::libc::is_musl()) note_first_call(__builtin_return_address(0));
  begin_thread(launch);
  const auto routine = reinterpret_cast<Result (*)(void*)>(launch.routine);
  void* argument = launch.argument;
  store(launch.routine, nullptr);
  return routine(argument);
}

// `create(routine, argument)` returns 0 on success.
template <typename Result, typename Create>
int create_thread(Result (*routine)(void*), void* argument, const pthread_attr_t* attributes,
                  Create create) {
  Launch* launch = nullptr;
  record_on_side_stack(
      [&] { launch = prepare_launch(reinterpret_cast<void*>(routine), argument, attributes); });
  if (launch == nullptr) return create(routine, argument);
  const int error = create(&run_thread<Result>, launch);
  if (error != 0) cancel_launch(*launch);
  keep_timer_signal();
  return error;
}

}  // namespace

PROFPACK_HOOK int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                                 void* (*routine)(void*), void* argument) noexcept {
  return create_thread(routine, argument, attributes, [=](auto start, void* data) {
    return call_next<"pthread_create">(thread, attributes, start, data);
  });
}

PROFPACK_HOOK int thrd_create(thrd_t* thread, thrd_start_t routine, void* argument) {
  return create_thread(routine, argument, nullptr, [=](auto start, void* data) {
    return call_next<"thrd_create">(thread, start, data);
  });
}

PROFPACK_HOOK int pthread_cancel(pthread_t thread) {
  const int error = call_next<"pthread_cancel">(thread);
  keep_timer_signal_after_cancel();
  return error;
}

// musl would end such a thread inside a signal handler, and so on the probe's stack.
PROFPACK_HOOK int pthread_setcanceltype(int type, int* previous) {
  if (profpack::libc::is_musl() && type == PTHREAD_CANCEL_ASYNCHRONOUS) end_thread_timers();
  return call_next<"pthread_setcanceltype">(type, previous);
}

// In these calls libc may start a thread itself, and with its first thread it replaces the timers'
// signal handler. None has more than four arguments, all passed in registers.
#define PROFPACK_MAY_START_THREAD(name)                                     \
  PROFPACK_HOOK int hook_##name(long a, long b, long c, long d) asm(#name); \
  int hook_##name(long a, long b, long c, long d) {                         \
    const int result = call_next<#name>(a, b, c, d);                        \
    keep_timer_signal();                                                    \
    return result;                                                          \
  }

PROFPACK_MAY_START_THREAD(aio_read)
PROFPACK_MAY_START_THREAD(aio_read64)
PROFPACK_MAY_START_THREAD(aio_write)
PROFPACK_MAY_START_THREAD(aio_write64)
PROFPACK_MAY_START_THREAD(getaddrinfo_a)
PROFPACK_MAY_START_THREAD(mq_notify)
PROFPACK_MAY_START_THREAD(timer_create)
