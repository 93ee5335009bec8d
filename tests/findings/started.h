#pragma once

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <thread>
#include <type_traits>

#include "target.h"

// Starts a thread of this name, and tells its id.
template <typename Work>
void start(const char* name, const Work& work) {
  std::atomic<long> tid;
  std::thread{[&tid, name, work = std::decay_t<Work>{work}] {
    pthread_setname_np(pthread_self(), name);
    tid = gettid();
    work();
  }}.detach();
  while (tid == 0) sched_yield();
  tell(name, tid);
}
