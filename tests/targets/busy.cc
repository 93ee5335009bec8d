// Uses CPU time in known shares. The argument chooses how.
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "target.h"

namespace shapes {
template <typename T>
struct Mill {
  [[gnu::always_inline]] static void inlined_step(T rounds) { spin(rounds); }
  [[gnu::noinline]] static void grind(T rounds) { inlined_step(rounds); }
};
}  // namespace shapes

constexpr long kRounds = 370'003;

KNOWN void heavy() { shapes::Mill<long>::grind(3 * kRounds); }
KNOWN void light() { shapes::Mill<long>::grind(kRounds); }

KNOWN void split_work() {
  std::array<char, 20'000> unused;  // its middle is never touched
  keep(unused.data());
  heavy();
  light();
}

KNOWN void late_work() { burn_ms(400); }

KNOWN void kernel_work() {
  static std::array<char, 1 << 16> buffer;
  static const int zeros = open("/dev/zero", O_RDONLY);
  EXPECT(read(zeros, buffer.data(), buffer.size()) > 0);
  spin(2000);
}

KNOWN void between_threads() {
  burn_ms(3);
  std::thread{[] {}}.join();
}

// Takes 40% of a core, but is never running at the scheduler's tick.
KNOWN void dodge_ticks() {
  timespec tick{};
  clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
  const long last_tick = now_ns(CLOCK_MONOTONIC_COARSE);
  while (now_ns(CLOCK_MONOTONIC_COARSE) == last_tick) usleep(100);
  for (const long end = now_ns() + tick.tv_nsec * 2 / 5; now_ns() < end;) spin(100);
}

KNOWN void recurse(long depth) {
  if (depth > 0) recurse(depth - 1);
  while (keep(true)) spin(kRounds);
}

KNOWN void work_forever(const std::string& mode) {
  if (mode == "deaf") {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
  }
  if (mode == "deep") recurse(100'000);
  while (keep(true)) {
    stale_caller(200);
    if (mode == "kernel") {
      kernel_work();
    } else if (mode == "spawner") {
      between_threads();
    } else if (mode == "tick-dodger") {
      dodge_ticks();
    } else {
      split_work();
    }
  }
}

int main(int argc, char** argv) {
  const std::string mode = argc > 1 ? argv[1] : "split";
  if (mode == "brief") {
    late_work();
    return 0;
  }
  if (mode == "takes-signal") std::signal(SIGURG, [](int) { std::abort(); });
  std::thread{[mode] {
    pthread_setname_np(pthread_self(), "worker");
    work_forever(mode);
  }}.detach();
  if (mode == "deaf") std::thread{[] { work_forever("split"); }}.detach();
  while (await_command() == "late") {
    std::thread{[] {
      pthread_setname_np(pthread_self(), "latecomer");
      late_work();
    }}.join();
  }
}
