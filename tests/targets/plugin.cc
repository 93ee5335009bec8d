// Built twice, with different names for the same code, so that both fit the same addresses.
#include <cstdlib>
#include <ctime>

extern "C" [[gnu::noinline]] void PLUGIN_WORK() {
  static char* volatile block;
  block = new char[PLUGIN_BYTES];
  block[0] = 1;
  for (const std::clock_t end = std::clock() + CLOCKS_PER_SEC / 4; std::clock() < end;) {
    for (long round = 0; round < 200'000; ++round) asm volatile("");
  }
}

extern "C" void run_plugin() { PLUGIN_WORK(); }
