// The calls for which libc may start a thread of its own. With its first thread it takes the signal
// of the probe's timers, which is then taken back.
#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/timer_signal.h"

using namespace profpack::probe;

// None has more than four arguments, and all of those go in registers.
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
