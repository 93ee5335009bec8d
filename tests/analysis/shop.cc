// Does the same thing on every run, so that two captures of it can be compared frame for frame.
#include <pthread.h>

#include <mutex>
#include <thread>

#include "target.h"

// NOLINTBEGIN(clang-analyzer-unix.Malloc): leaks are the subject
namespace shop {

template <typename Item>
struct Shelf {
  [[gnu::always_inline]] static void reserve(long bytes) { keep(std::malloc(bytes)); }
  [[gnu::noinline]] static void stock(long bytes) { reserve(bytes); }
};

}  // namespace shop

KNOWN void open_shop() {
#ifdef NEXT_RELEASE
  tell("release", now_ns());
#endif
  shop::Shelf<int>::stock(5'000'011);
}

KNOWN void forget_order() { keep(std::malloc(1'000'003)); }
// NOLINTEND(clang-analyzer-unix.Malloc)

std::mutex till;
std::mutex ledger;
pthread_barrier_t all_hold;

[[gnu::always_inline]] inline void take_both(std::mutex& first, std::mutex& second) {
  first.lock();
  pthread_barrier_wait(&all_hold);
  second.lock();
}

KNOWN void sell() { take_both(till, ledger); }
KNOWN void audit() { take_both(ledger, till); }

KNOWN void hire() {
  pthread_barrier_init(&all_hold, nullptr, 3);
  std::thread{sell}.detach();
  std::thread{audit}.detach();
  pthread_barrier_wait(&all_hold);
}

int main() {
  open_shop();
  for (std::string command; (command = await_command()) != "close";) {
    if (command == "leak") forget_order();
    if (command == "deadlock") hire();
  }
}
