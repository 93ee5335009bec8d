// Works in ways that have skewed other profilers' numbers, and measures the truth for itself.
#include <unistd.h>

#include <array>
#include <latch>
#include <mutex>
#include <semaphore>
#include <thread>
#include <vector>

#include "target.h"

constexpr long kMs = 1'000'000;
long work_ms = 0;

KNOWN void in_old_thread() { burn_ms(work_ms); }
KNOWN void in_new_thread() { burn_ms(work_ms); }
KNOWN void in_series(long cores) { burn_ms(work_ms * cores); }
KNOWN void in_parallel() { burn_ms(work_ms); }

void series_and_parallel() {
  const long cores = std::min(std::thread::hardware_concurrency(), 8U);
  in_series(cores);
  std::vector<std::jthread> threads(cores);
  for (std::jthread& thread : threads) thread = std::jthread{in_parallel};
  tell("cores", cores);
}

[[gnu::always_inline]] inline void spin_until(long cpu_ns) {
  for (CpuBudget budget{cpu_ns}; budget.lasts();) spin(20'000);
}
KNOWN void on_the_beat(long until) { spin_until(until); }
KNOWN void off_the_beat(long until) { spin_until(until); }

// Two halves of a cycle that is exactly as long as the default sampling period.
void keep_the_beat() {
  long at = now_ns(CLOCK_THREAD_CPUTIME_ID);
  for (int cycle = 0; cycle < 100; ++cycle) {
    on_the_beat(at += 5 * kMs);
    off_the_beat(at += 5 * kMs);
  }
}

struct Duel {
  std::mutex lock;
  std::binary_semaphore is_held{0};
  std::binary_semaphore is_over{0};
  long waited_ns = 0;

  [[gnu::always_inline]] void hold(unsigned us) {
    lock.lock();
    is_held.release();
    usleep(us);
    lock.unlock();
    is_over.acquire();
  }
  [[gnu::always_inline]] void wait() {
    is_held.acquire();
    const long start = now_ns();
    lock.lock();
    waited_ns += now_ns() - start;
    lock.unlock();
    is_over.release();
  }
};

constexpr int kShortWaits = 500;
constexpr int kLongWaits = 2;
Duel often;
Duel rarely;

KNOWN void hold_briefly() {
  for (int round = 0; round < kShortWaits; ++round) often.hold(200);
}
KNOWN void wait_often() {
  for (int round = 0; round < kShortWaits; ++round) often.wait();
}
KNOWN void hold_long() {
  for (int round = 0; round < kLongWaits; ++round) rarely.hold(60'000);
}
KNOWN void wait_rarely() {
  for (int round = 0; round < kLongWaits; ++round) rarely.wait();
}

void contend() {
  {
    const std::array threads{std::jthread{hold_briefly}, std::jthread{wait_often},
                             std::jthread{hold_long}, std::jthread{wait_rarely}};
  }
  tell("wait_often", often.waited_ns);
  tell("wait_rarely", rarely.waited_ns);
}

// Each allocates 40 MB in all.
KNOWN void in_brief_thread() { free(keep(malloc(20'000))); }
KNOWN void small_in_step() {
  for (int count = 0; count < 128; ++count) free(keep(malloc(256)));
}
KNOWN void large_in_step() { free(keep(malloc(32'768))); }

void allocate() {
  for (int count = 0; count < 2000; ++count) std::thread{in_brief_thread}.join();
  for (int count = 0; count < 1221; ++count) small_in_step(), large_in_step();
}

int main(int /*argc*/, char** argv) {
  work_ms = std::stol(argv[1]);
  std::latch go{1};
  std::thread old{[&] { go.wait(), in_old_thread(); }};
  while (keep(true)) {
    const std::string command = await_command();
    if (command == "equals") {
      const std::jthread young{in_new_thread};
      go.count_down();
      old.join();
    }
    if (command == "parallel") series_and_parallel();
    if (command == "beat") keep_the_beat();
    if (command == "contend") contend();
    if (command == "allocate") allocate();
  }
}
