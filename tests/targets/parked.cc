// Threads asleep in known places, none of which retries. Any that wakes ends the process.
#include <alloca.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "target.h"

constexpr int kHourMs = 3'600'000;

KNOWN void in_poll() {
  std::array<char, 600> unused;
  keep(unused.data());
  poll(nullptr, 0, kHourMs);
}

// Large enough for a stack probe's loop.
KNOWN void in_epoll() {
  std::array<epoll_event, 4000> events;
  epoll_wait(epoll_create1(0), events.data(), 1, kHourMs);
}

KNOWN void sleep_with(long a, long b, long c, long d, long e, long f, long g, long h) {
  const timespec hour{keep(a + b + c + d + e + f + g + h), 0};
  nanosleep(&hour, nullptr);
}

// Pushes arguments, so that its frame is larger at the call than after its prologue.
KNOWN void in_sleep() {
  std::array<char, 9000> unused;
  keep(unused.data());
  const long n = keep(450L);
  sleep_with(n, n, n, n, n, n, n, n);
}

KNOWN void in_read() {
  std::array<int, 2> ends{};
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data());
  const timeval hour{3600, 0};
  setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &hour, sizeof hour);
  char byte = 0;
  keep(read(ends[0], &byte, 1));
}

KNOWN void in_alloca() {
  keep(alloca(keep(800U)));
  poll(nullptr, 0, kHourMs);
}

struct Spot {
  const char* name;
  void (*sleep)();
};
constexpr std::array<Spot, 5> kSpots{{{"poll", in_poll},
                                      {"epoll", in_epoll},
                                      {"sleep", in_sleep},
                                      {"read", in_read},
                                      {"alloca", in_alloca}}};

KNOWN void* park(void* argument) {
  const Spot& spot = *static_cast<const Spot*>(argument);
  stale_caller(3000);
  spot.sleep();
  require(false, "a parked thread stays asleep");
  return nullptr;
}

KNOWN void* alternate(void* /*unused*/) {
  const int epoll = epoll_create1(0);
  for (epoll_event event{}; keep(true);) {
    spin(300'000);
    require(epoll_wait(epoll, &event, 1, 1) == 0, "epoll_wait is not interrupted");
  }
  return nullptr;
}

KNOWN void start_parked_threads() {
  for (const Spot& spot : kSpots) {
    pthread_t thread{};
    pthread_create(&thread, nullptr, park, const_cast<Spot*>(&spot));
    pthread_setname_np(thread, spot.name);
  }
}

KNOWN void run_brief_threads() {
  for (int count = 0; count < 7; ++count) {
    pthread_t thread{};
    pthread_create(&thread, nullptr, [](void*) -> void* { pthread_exit(nullptr); }, nullptr);
    pthread_join(thread, nullptr);
  }
}

int main() {
  run_brief_threads();
  start_parked_threads();
  while (keep(true)) {
    const std::string command = await_command();
    pthread_t thread{};
    if (command == "alternate") pthread_create(&thread, nullptr, alternate, nullptr);
    if (command == "rename") pthread_setname_np(pthread_self(), "a\x1b[2J\n) \xff");
    if (command == "leave") pthread_exit(nullptr);
  }
}
