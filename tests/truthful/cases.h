// For targets whose commands each run one case, on a thread that is named after it.
#pragma once

#include <pthread.h>

#include <map>
#include <thread>

#include "target.h"

// Tests find these functions by their namespace, `known`.
#define FRAME [[gnu::noinline]] inline

inline long ms_for_each_case = 0;

[[gnu::always_inline]] inline void for_a_while(auto work) {
  for (auto budget = CpuBudget::of_ms(ms_for_each_case); budget.lasts();) work();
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
