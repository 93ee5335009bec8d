// Grows in one way for each command, and ends in one way for each of the others.
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "target.h"

// NOLINTBEGIN(clang-analyzer-unix.Malloc): the leak is the point
KNOWN void leak_sessions(long blocks) {
  for (long count = 0; count < blocks; ++count) std::memset(keep(malloc(1000)), 1, 1000);
}
// NOLINTEND(clang-analyzer-unix.Malloc)

KNOWN void start_idlers() {
  for (int count = 0; count < 20; ++count) std::thread{pause}.detach();
}

int main() {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  tell("pid", getpid());
  for (;;) {
    const std::string command = await_command();
    if (command == "rss") leak_sessions(64'000);
    if (command == "threads") start_idlers();
    if (command == "cpu") std::thread{[] { spin(1L << 60); }}.detach();
    for (int count = 0; command == "fds" && count < 100; ++count) EXPECT(dup(0) >= 0);
    if (command == "fail") return 7;
    if (command == "crash") std::abort();
    if (command == "worker" && fork() == 0) {
      tell("worker", getpid());
      std::raise(SIGSTOP);
      leak_sessions(1'000'000);
      return 0;
    }
    if (command == "swell") leak_sessions(1'000'000);
  }
}
