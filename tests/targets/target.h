// What the programs with known answers share. Each prints facts as "name value" lines and then
// "ready". It takes one command a line, and ends when its input does.
#pragma once

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <string>

// Keeps a function's frame, under its own name. Tail calls are turned off by the build.
#define KNOWN extern "C" __attribute__((noinline))

template <typename T>
[[gnu::always_inline]] inline T keep(T value) {
  asm volatile("" : "+r"(value) : : "memory");
  return value;
}

inline long now_ns(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

[[gnu::always_inline]] inline void spin(long rounds) {
  for (long round = 0; round < rounds; ++round) keep(round);
}

// Whether this thread's CPU time is below a mark. It seldom reads that clock, which lets the
// scheduler end a time slice between ticks. On a busy machine, a thread that keeps reading it may
// never run at a tick, which is when timers fire.
class CpuBudget {
 public:
  [[gnu::always_inline]] static CpuBudget of_ms(long ms) {
    return CpuBudget{read(CLOCK_THREAD_CPUTIME_ID) + ms * 1'000'000};
  }
  explicit CpuBudget(long end_ns) : end_ns_(end_ns) {}

  [[gnu::always_inline]] bool lasts() {
    const long now = read(CLOCK_MONOTONIC);
    if (now >= next_look_ns_) next_look_ns_ = now + end_ns_ - read(CLOCK_THREAD_CPUTIME_ID);
    return now < next_look_ns_;
  }

 private:
  // With no frame of its own, as now_ns has.
  [[gnu::always_inline]] static long read(clockid_t clock) {
    timespec now{};
    clock_gettime(clock, &now);
    return now.tv_sec * 1'000'000'000 + now.tv_nsec;
  }

  long end_ns_;
  long next_look_ns_ = 0;
};

[[gnu::always_inline]] inline void burn_ms(long ms) {
  for (auto budget = CpuBudget::of_ms(ms); budget.lasts();) spin(200'000);
}

inline void tell(const char* name, long value) {
  std::printf("%s %ld\n", name, value);
  std::fflush(stdout);
}

// Says "ready" and returns the next command.
inline std::string await_command() {
  std::puts("ready");
  std::fflush(stdout);
  std::string command;
  if (!std::getline(std::cin, command)) std::_Exit(0);
  return command;
}

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "target: not so: %s\n", what);
  std::abort();
}
#define EXPECT(condition) require(condition, #condition)

// Leaves return addresses all over the stack below the caller, for a careless unwinder to find.
KNOWN inline void stale_caller(int depth) {
  if (depth > 0) stale_caller(depth - 1);
  keep(depth);
}
