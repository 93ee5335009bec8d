// x86-64's glibc has an older kind of condition variable. A caller that names no symbol version
// gets the oldest, so the probe must define these two as well. They only forward.
#include <pthread.h>

#include "collectors/in_target/probe/hook.h"

#if defined(__x86_64__)

using namespace profpack::probe;

namespace {

void* find_old_definition(const char* name) { return find_next_version(name, "GLIBC_2.2.5"); }

}  // namespace

PROFPACK_HOOK int old_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  return call_definition<"pthread_cond_wait", find_old_definition, int>(condition, mutex);
}

PROFPACK_HOOK int old_cond_timedwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                                     const timespec* until) {
  return call_definition<"pthread_cond_timedwait", find_old_definition, int>(condition, mutex,
                                                                             until);
}

asm(".symver old_cond_wait, pthread_cond_wait@GLIBC_2.2.5\n"
    ".symver old_cond_timedwait, pthread_cond_timedwait@GLIBC_2.2.5");

#endif
