// A program that notices harm: each thread does what some way of collecting could disturb.
//   check        waits until every thread has gone on, and tells what went wrong so far
//   allocate     makes a block for every path of up to eight turns
//   die US       allocates likewise, until its own timer kills it after that many microseconds
//   swarm N      starts and ends threads without end, with N alive
#include <pthread.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>
#include <semaphore>
#include <thread>

#include "target.h"

using namespace std::chrono_literals;

namespace {

std::array<std::atomic<long>, 3> rounds;
std::atomic<long> signals_handled;
std::atomic<long> signals_missed;
std::atomic<long> waits_cut_short;
std::mutex lock;
std::counting_semaphore<> places{0};

}  // namespace

// A tracer that is killed may be holding one of these signals.
KNOWN void compute_and_signal() {
  spin(20'000);
  const long before = signals_handled;
  raise(SIGUSR1);
  if (signals_handled == before) ++signals_missed;
}

KNOWN void work_and_wait() {
  static const int events = epoll_create1(0);
  epoll_event event{};
  spin(200'000);
  if (epoll_wait(events, &event, 1, 1) != 0) ++waits_cut_short;
  const std::scoped_lock held{lock};
}

KNOWN void hold_the_lock() {
  const std::scoped_lock held{lock};
  std::this_thread::sleep_for(1ms);
}

// A block's size is its path: a 1, then a bit for each turn. So a false stack shows.
KNOWN void go_on(unsigned path, int turns_left);
KNOWN void turn_0(unsigned path, int turns_left) { go_on(path, turns_left); }
KNOWN void turn_1(unsigned path, int turns_left) { go_on(path, turns_left); }
KNOWN void go_on(unsigned path, int turns_left) {
  if (turns_left == 0) {
    keep(std::malloc(path));  // NOLINT(clang-analyzer-unix.Malloc)
  } else {
    ((path >> (turns_left - 1) & 1) != 0 ? turn_1 : turn_0)(path, turns_left - 1);
  }
}

KNOWN void allocate_on_every_path() {
  for (unsigned path = 2; path < 512; ++path) go_on(path, 31 - __builtin_clz(path));
}

KNOWN void brief_life() {
  std::this_thread::sleep_for(20ms);
  places.release();
}

namespace {

void repeat(void (*work)(), std::atomic<long>& count) {
  for (;; ++count) {
    work();
    if (work == hold_the_lock) std::this_thread::sleep_for(100us);
  }
}

void check() {
  for (const std::atomic<long>& count : rounds) {
    for (const long before = count; count == before;) std::this_thread::sleep_for(200us);
  }
  tell("signals_missed", signals_missed);
  tell("waits_cut_short", waits_cut_short);
}

void die_after(long microseconds) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  timer_t timer{};
  const itimerspec when{.it_value = {0, 1 + microseconds * 1000}};
  EXPECT(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  EXPECT(timer_settime(timer, 0, &when, nullptr) == 0);
  for (;;) allocate_on_every_path();
}

void swarm(long alive) {
  pthread_attr_t small{};
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, std::size_t{256} << 10);
  pthread_attr_setdetachstate(&small, PTHREAD_CREATE_DETACHED);
  const auto live = [](void*) -> void* {
    brief_life();
    return nullptr;
  };
  for (places.release(alive);;) {
    places.acquire();
    if (pthread_t thread{}; pthread_create(&thread, &small, live, nullptr) != 0) places.release();
  }
}

}  // namespace

int main() {
  std::signal(SIGUSR1, [](int) { ++signals_handled; });
  std::size_t index = 0;
  for (const auto work : {compute_and_signal, work_and_wait, hold_the_lock}) {
    std::thread{repeat, work, std::ref(rounds.at(index++))}.detach();
  }
  while (true) {
    const std::string command = await_command();
    const auto number = [&] { return std::stol(command.substr(command.find(' '))); };
    if (command == "check") check();
    if (command == "allocate") allocate_on_every_path();
    if (command.starts_with("die ")) die_after(number());
    if (command.starts_with("swarm ")) std::thread{swarm, number()}.detach();
  }
}
