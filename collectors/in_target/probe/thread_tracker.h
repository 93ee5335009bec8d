// Follows the program's threads from start to end: who created each, where its stack is, its
// timers.
#pragma once

#include <pthread.h>

#include "collectors/region/region_layout.h"

namespace profpack::probe {

// What a new thread needs, kept here until it runs, since the probe cannot allocate.
struct Launch {
  void* routine;  // null when the slot is vacant
  void* argument;
  std::uint64_t stack_bytes;
  region::Offset creator;
};

// Call once, at start-up.
void start_watching_threads();

// In the creating thread, on a side stack. Null if the new thread cannot be followed.
Launch* prepare_launch(void* routine, void* argument, const pthread_attr_t* attributes);
void cancel_launch(Launch& launch);

// In the new thread, before its start routine.
void begin_thread(const Launch& launch);

// In a forked child, which does not have the threads that were about to start.
void forget_starting_threads();

// These two count only the program's threads, so that a thread of the probe's own can leave before
// it would keep the process alive. Call the first on the main thread.
using ThreadCallback = void();
void call_when_last_thread_ends(ThreadCallback* callback);
bool is_only_thread();

}  // namespace profpack::probe
