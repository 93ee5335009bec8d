// Allocates, loads, forks and takes signals in tight loops, until SIGTERM and for a little longer.
// Usage: restless LIBRARY alone|threads|forks
//   alone    one thread does all of it in turn
//   threads  each job has a thread of its own, and none of them sleeps for long
//   forks    one thread forks children that load, and the other sleeps
#include <dlfcn.h>
#include <pthread.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <functional>
#include <thread>
#include <vector>

#include "target.h"

namespace {

const char* library_path;
std::atomic<bool> is_ending;
std::atomic<long> ticks;
thread_local volatile long signals_taken;

void allocate() {
  thread_local std::array<char*, 64> blocks{};
  thread_local unsigned round = 0;
  for (char*& block : blocks) {
    const std::size_t size = 16 + ++round * 997 % 70'000;
    EXPECT(block == nullptr || block[15] == 'x');
    free(block);
    block = static_cast<char*>(std::memset(malloc(size), 'x', 16));
    spin(50);
  }
}

void load() {
  void* library = dlopen(library_path, RTLD_NOW);
  EXPECT(library != nullptr && dlclose(library) == 0);
}

void fork_to(void (*work)()) {
  const pid_t child = fork();
  if (child == 0) {
    work();
    _exit(0);
  }
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

void take_signal() {
  const long before = signals_taken;
  pthread_kill(pthread_self(), SIGRTMIN);
  EXPECT(signals_taken == before + 1);
}

void repeat(const std::function<void()>& job) {
  for (int left = 5; left > 0; left -= is_ending ? 1 : 0) job();
}

}  // namespace

int main(int /*argc*/, char** argv) {
  library_path = argv[1];
  const std::string mode = argv[2];
  signal(SIGTERM, [](int) { is_ending = true; });
  signal(SIGALRM, [](int) { ++ticks; });
  signal(SIGRTMIN, [](int) { signals_taken = signals_taken + 1; });
  const itimerval often{{0, 300}, {0, 300}};
  setitimer(ITIMER_REAL, &often, nullptr);

  std::vector<std::function<void()>> jobs;
  if (mode == "alone") {
    jobs = {[] { allocate(), load(), fork_to(load), take_signal(); }};
  } else if (mode == "threads") {
    jobs = {allocate, load, [] { fork_to(allocate); }, take_signal};
  } else {
    jobs = {[] { usleep(20'000); }, [] { fork_to(load); }};
  }
  std::vector<std::jthread> threads;
  for (std::size_t job = 1; job < jobs.size(); ++job) threads.emplace_back(repeat, jobs[job]);
  std::puts("ready");
  std::fflush(stdout);
  repeat(jobs[0]);
  threads.clear();
  for (const long before = ticks; ticks == before;) spin(100);
}
