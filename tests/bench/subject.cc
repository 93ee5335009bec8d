// A process of a given size, for the benchmark to capture: subject SHAPE NUMBER
//
// It prints a line when it is ready. For each line of input it prints its longest pause since the
// last, or as a bystander the time that it loses to interrupts, in nanoseconds. For "faults" a line
// has it touch NUMBER KiB and release them, and for "leak" keep them.
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <string>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;

void* volatile latest = nullptr;

// Each number has a path of its own through the four calls. The remarks keep them apart.
[[gnu::noinline]] void allocate_along(long path, int turns) {
  if (turns == 0) {
    latest = std::malloc(64);
    return;
  }
  // NOLINTBEGIN(*-branch-clone)
  if (path % 4 == 0) {
    allocate_along(path / 4, turns - 1);
    asm volatile("/* 0 */");
  } else if (path % 4 == 1) {
    allocate_along(path / 4, turns - 1);
    asm volatile("/* 1 */");
  } else if (path % 4 == 2) {
    allocate_along(path / 4, turns - 1);
    asm volatile("/* 2 */");
  } else {
    allocate_along(path / 4, turns - 1);
    asm volatile("/* 3 */");
  }
  // NOLINTEND(*-branch-clone)
}

[[gnu::noinline]] void hold(long mebibytes, bool is_touched) {
  constexpr long kBlockBytes = 64 << 10;
  for (long bytes = 0; bytes < mebibytes << 20; bytes += kBlockBytes) {
    latest = std::malloc(kBlockBytes);
    if (is_touched) std::memset(latest, 1, kBlockBytes);
  }
}

[[gnu::noinline]] void touch_pages(long kibibytes, bool keeps) {
  const auto bytes = static_cast<std::size_t>(kibibytes) << 10;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(pages, bytes, MADV_NOHUGEPAGE);
  for (std::size_t at = 0; at < bytes; at += 4096) static_cast<volatile char*>(pages)[at] = 1;
  if (!keeps) munmap(pages, bytes);
}

long times_put_to_sleep() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

// It never sleeps of its own accord. So a lap with a sleep was stopped, and not just preempted.
Clock::duration spin_until_input() {
  Clock::duration longest{};
  long sleeps = times_put_to_sleep();
  auto last = Clock::now();
  auto before_last = last;
  for (pollfd input{STDIN_FILENO, POLLIN}; poll(&input, 1, 0) <= 0;) {
    for (int step = 0; step < 20'000; ++step) asm volatile("");
    const long seen = times_put_to_sleep();
    const auto now = Clock::now();
    if (seen != sleeps) longest = std::max(longest, now - before_last);
    sleeps = seen;
    before_last = last;
    last = now;
  }
  return longest;
}

// The time that interrupts take from half a second. A longer gap is another thread's turn.
Clock::duration time_interrupted() {
  using namespace std::chrono_literals;
  Clock::duration lost{};
  for (auto last = Clock::now(), end = last + 500ms; last < end;) {
    const auto now = Clock::now();
    if (now - last > 300ns && now - last < 50us) lost += now - last;
    last = now;
  }
  return lost;
}

}  // namespace

int main(int count, char** words) {
  if (count != 3) return 2;
  const std::string shape = words[1];
  const long number = std::stol(words[2]);
  if (shape == "heap" || shape == "resident") hold(number, shape == "resident");
  for (long made = 0; made < number; ++made) {
    if (shape == "stacks") allocate_along(made, 17);
    if (shape == "threads" || shape == "spin") std::thread{pause}.detach();
    if (shape == "processes" && fork() == 0) return pause();
  }
  std::puts("ready");
  std::fflush(stdout);
  for (std::string line;;) {
    const auto longest = shape == "spin" ? spin_until_input() : Clock::duration{};
    if (!std::getline(std::cin, line)) return 0;
    if (shape == "faults" || shape == "leak") touch_pages(number, shape == "leak");
    std::cout << (shape == "bystander" ? time_interrupted() : longest).count() << '\n'
              << std::flush;
  }
}
