// Three calls deep, it allocates and uses CPU time. SIDE names the namespace, so that two builds
// have the same code at the same addresses under different names.
#include <cstdlib>
#include <ctime>

#ifndef SIDE
#define SIDE a
#endif
#define EXPORTED [[gnu::visibility("default")]]

namespace SIDE {

// A linker that drops this leaves its lines at address 0, from where they reach over live code.
#define FOUR(work) work work work work
void never_called(volatile long* counter) {  // NOLINT(*-function-size): it must be large
  FOUR(FOUR(FOUR(FOUR(FOUR(FOUR(*counter = *counter + 1;))))))
}

EXPORTED int unused_export(int value) { return value + 1; }

[[gnu::noinline]] void inner(long ms) {
  [[maybe_unused]] static void* volatile block;
  block = std::malloc(1'000'001);
  const std::clock_t end = std::clock() + ms * CLOCKS_PER_SEC / 1000;
  while (std::clock() < end) {
    for (long round = 0; round < 200'000; ++round) asm volatile("");
  }
}

[[gnu::noinline]] void middle(long ms) { inner(ms); }
[[gnu::noinline]] void outer(long ms) { middle(ms); }

}  // namespace SIDE

extern "C" EXPORTED void run_chain(long ms) { SIDE::outer(ms); }
