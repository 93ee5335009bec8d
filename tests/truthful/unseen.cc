// Does what a profiler may fail to see. Each command is one case.
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <latch>
#include <thread>
#include <vector>

#include "target.h"

constexpr std::size_t kLargeBytes = std::size_t{96} << 20;

void fill_own_pool() {
  EXPECT(mmap(nullptr, kLargeBytes, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) != MAP_FAILED);
}

void fill_heap() { keep(std::memset(keep(malloc(kLargeBytes)), 1, kLargeBytes)); }

sigset_t block_all_signals() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  return all;
}

KNOWN void deaf_work() {
  block_all_signals();
  pthread_setname_np(pthread_self(), "deaf");
  tell("deaf", gettid());
  while (keep(true)) spin(100'000);
}

// While it waits, /proc shows the signals that it waits for as unblocked.
KNOWN void await_any_signal() {
  const sigset_t all = block_all_signals();
  const timespec moment{0, 20'000'000};
  while (keep(true)) {
    require(sigtimedwait(&all, nullptr, &moment) == -1 && errno == EAGAIN, "no signal comes");
    burn_ms(5);
  }
}

KNOWN void passing_blocks(int number) {
  std::vector<void*> blocks(300);
  for (void*& block : blocks) block = malloc(1000 + number);
  burn_ms(2);
  for (void* block : blocks) free(block);
}

void burst() {
  std::vector<std::jthread> threads(200);
  std::latch all_there{std::ssize(threads)};
  for (int number = 0; std::jthread & thread : threads) {
    thread = std::jthread{[&all_there, own = number++] {
      all_there.arrive_and_wait();
      passing_blocks(own);
    }};
  }
}

// Leaves a child that has used CPU time, and has ended, to be waited for later.
void leave_zombie() {
  if (fork() == 0) burn_ms(200), _exit(0);
  siginfo_t ended{};
  EXPECT(waitid(P_ALL, 0, &ended, WEXITED | WNOWAIT) == 0);
}

KNOWN void own_work() { burn_ms(150); }

int main() {
  tell("pid", getpid());
  while (keep(true)) {
    const std::string command = await_command();
    if (command == "pool") fill_own_pool();
    if (command == "heap") fill_heap();
    if (command == "deaf") std::thread{deaf_work}.detach();
    if (command == "waiter") std::thread{await_any_signal}.detach();
    if (command == "burst") burst();
    if (command == "zombie") leave_zombie();
    if (command == "reap") EXPECT(wait(nullptr) > 0);
    if (command == "work") own_work();
  }
}
