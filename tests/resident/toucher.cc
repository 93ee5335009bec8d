// Touches memory in known amounts. Each command is a name and a number of MiB.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "target.h"

namespace {

constexpr long kMib = 1 << 20;
constexpr long kSmall = 1008;  // a chunk of 1 KiB
bool wants_huge_pages = false;

[[gnu::always_inline]] inline char* map(long bytes, int flags = MAP_PRIVATE) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
  EXPECT(start != MAP_FAILED);
  madvise(start, bytes, wants_huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  return static_cast<char*>(start);
}

}  // namespace

KNOWN void leak_by_heap(long bytes) {
  if (!wants_huge_pages) {
    for (; bytes > 0; bytes -= 1024) keep(std::memset(std::malloc(kSmall), 1, kSmall));
    return;
  }
  void* block = std::aligned_alloc(2 * kMib, bytes);
  madvise(block, bytes, MADV_HUGEPAGE);
  keep(std::memset(block, 1, bytes));
}

KNOWN void leak_by_pool(long bytes) {
  static char* next = map(2048 * kMib);
  for (; bytes > 0; bytes -= 1024, next += 1024) keep(std::memset(next, 1, 1024));
}

KNOWN void leak_by_mmap(long bytes) { keep(std::memset(map(bytes), 1, bytes)); }

// The next leak by mmap gets the same addresses.
KNOWN void churn(long bytes) {
  char* start = map(bytes);
  keep(std::memset(start, 1, bytes));
  munmap(start, bytes);
}

KNOWN void touch_first(char* start, long bytes) { keep(std::memset(start, 1, bytes)); }
KNOWN void touch_second(char* start, long bytes) { keep(std::memset(start, 1, bytes)); }
KNOWN void touch_shared(long bytes) { keep(std::memset(map(bytes, MAP_SHARED), 1, bytes)); }
KNOWN void only_read(long bytes) {
  const char* start = map(bytes);
  for (long at = 0; at < bytes; at += 4096) keep(start[at]);
}

// NOLINTNEXTLINE(misc-no-recursion)
KNOWN void go_deep(long bytes) {
  char frame[2000];  // NOLINT(*-avoid-c-arrays)
  keep(std::memset(frame, 1, sizeof frame));
  if (bytes > 0) go_deep(bytes - 2048);
  keep(&frame[0]);
}

namespace {

char* older = nullptr;

// Small pages are leaked in all three ways at once. Huge ones are too few to be told apart if they
// take turns in the same addresses.
void leak_beside_churn(long bytes) {
  const long step = wants_huge_pages ? 2 * kMib : kMib / 4;
  const long steps = bytes / step;
  const std::array leaks{leak_by_heap, leak_by_pool, leak_by_mmap};
  for (long turn = 0; turn < 3 * steps; ++turn) {
    churn(10 * step);
    leaks.at(wants_huge_pages ? turn / steps : turn % 3)(step);
    // Unchecked, huge pages fill a ring in 3 ms, which is less than the agent may wait for a CPU.
    if (wants_huge_pages) usleep(3000);
  }
}

void leak_slowly(long bytes) {
  for (; bytes > 0; bytes -= kMib / 4) {
    leak_by_pool(kMib / 4);
    usleep(10'000);
  }
}

// As malloc's large blocks are, with small pages at their ends.
void leak_unaligned(long bytes) {
  for (; bytes > 0; bytes -= 10 * kMib) leak_by_mmap(10 * kMib + 4096);
}

void touch_twice(long bytes) {
  char* start = map(bytes);
  touch_first(start, bytes);
  madvise(start, bytes, MADV_DONTNEED);
  touch_second(start, bytes);
}

void read_zeros(long bytes) {
  const int zeros = open("/dev/zero", O_RDONLY);
  EXPECT(read(zeros, map(bytes), bytes) == bytes);
}

void write_after_fork(long bytes) {
  if (fork() == 0) {
    for (const pid_t parent = getppid(); getppid() == parent;) usleep(50'000);
    _exit(0);
  }
  touch_second(older, bytes);
}

// Keeps one block in eight.
void fragment(long bytes) {
  std::vector<void*> blocks(bytes / 2048);
  for (void*& block : blocks) keep(std::memset(block = std::malloc(2032), 1, 2032));
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    if (index % 8 != 7) std::free(blocks[index]);
  }
}

}  // namespace

int main() {
  const std::map<std::string, std::function<void(long)>> commands{
      {"huge", [](long) { wants_huge_pages = true; }},
      {"switch",
       [](long) {
         std::thread{[] {
           for (;;) usleep(20);
         }}.detach();
       }},
      {"leaks", leak_beside_churn},
      {"slowly", leak_slowly},
      {"unaligned", leak_unaligned},
      {"pool", leak_by_pool},
      {"malloc", leak_by_heap},
      {"churn",
       [](long bytes) {
         for (; bytes > 0; bytes -= kMib) churn(kMib);
       }},
      {"twice", touch_twice},
      {"shared", touch_shared},
      {"stack", go_deep},
      {"zeros", only_read},
      {"read", read_zeros},
      {"populate", [](long bytes) { map(bytes, MAP_PRIVATE | MAP_POPULATE); }},
      {"older", [](long bytes) { touch_first(older = map(bytes), bytes); }},
      {"fork", write_after_fork},
      {"fragment", fragment},
      {"fragment-thread", [](long bytes) { std::thread{fragment, bytes}.join(); }},
      {"die", [](long) {
         usleep(500'000);  // nothing can be read of a dead process, so its last moments are lost
         raise(SIGKILL);
       }}};
  for (;;) {
    const std::string line = await_command();
    const std::size_t space = line.find(' ');
    commands.at(line.substr(0, space))(std::stol(line.substr(space)) * kMib);
  }
}
