// For targets whose commands each run one case, on a thread that is named after it.
#pragma once

#include <pthread.h>

#include <map>
#include <thread>

#include "target.h"

// Tests find these functions by their namespace, `known`.
#define FRAME [[gnu::noinline]] inline

inline long ms_for_each_case = 0;

// Reading the CPU clock lets the scheduler end a time slice between ticks. On a busy machine, a
// thread that keeps reading it may never run at a tick, which is when timers fire.
[[gnu::always_inline]] inline void for_a_while(auto work) {
  // Not by now_ns, which is one case's work.
  const auto ms_on = [](clockid_t clock) __attribute__((always_inline)) {
    timespec now{};
    clock_gettime(clock, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  };
  const long end = ms_on(CLOCK_THREAD_CPUTIME_ID) + ms_for_each_case;
  for (long left = ms_for_each_case; left > 0; left = end - ms_on(CLOCK_THREAD_CPUTIME_ID)) {
    for (const long until = ms_on(CLOCK_MONOTONIC) + left; ms_on(CLOCK_MONOTONIC) < until;) work();
  }
}

namespace known {

FRAME void run_case(void (*work)()) {
  stale_caller(300);
  work();
}

}  // namespace known

// The program's argument is the CPU time for each case, in milliseconds.
inline void serve_cases(const char* ms, const std::map<std::string, void (*)()>& cases) {
  ms_for_each_case = std::stol(ms);
  while (keep(true)) {
    const std::string name = await_command();
    std::thread{[&] {
      pthread_setname_np(pthread_self(), name.c_str());
      known::run_case(cases.at(name));
    }}.join();
  }
}
