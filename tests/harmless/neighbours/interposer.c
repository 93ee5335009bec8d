// Stands between a program and libc, as lock checkers, coroutine libraries and libfaketime do. It
// must see each of the program's calls as it was made, and none of the probe's.
#include <dlfcn.h>

static _Atomic long calls;

long calls_seen(void) { return calls; }

typedef long Function(long, long, long, long, long, long, long);

// The weights tell one function from another.
#define INTERPOSE(name, weight)                                             \
  long see_##name(long, long, long, long, long, long, long) __asm__(#name); \
  long see_##name(long a, long b, long c, long d, long e, long f, long g) { \
    calls += (weight);                                                      \
    return ((Function*)dlsym(RTLD_NEXT, #name))(a, b, c, d, e, f, g);       \
  }

INTERPOSE(pthread_mutex_lock, 1)
INTERPOSE(pthread_mutex_timedlock, 1)
INTERPOSE(pthread_rwlock_rdlock, 1)
INTERPOSE(pthread_rwlock_wrlock, 1)
INTERPOSE(mtx_lock, 1)
INTERPOSE(pthread_mutex_trylock, 10)
INTERPOSE(pthread_rwlock_tryrdlock, 10)
INTERPOSE(pthread_rwlock_trywrlock, 10)
INTERPOSE(mtx_trylock, 10)
INTERPOSE(sem_getvalue, 10)
INTERPOSE(clock_gettime, 100)
INTERPOSE(syscall, 1000)
INTERPOSE(getpid, 1000)
INTERPOSE(gettid, 1000)
INTERPOSE(getrlimit64, 1000)
INTERPOSE(pthread_sigmask, 1000)
