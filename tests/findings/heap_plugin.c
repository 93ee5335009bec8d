// A library that uses malloc and free, for loading in ways that pass a preloaded library by.
#include <stdlib.h>
#include <string.h>

void plugin_release(void* block) { free(block); }

void plugin_hold(void) {
  static void* volatile block;
  // NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.*): glibc has no memset_s
  for (int count = 0; count < 48; ++count) block = malloc(1 << 20), memset(block, 1, 1 << 20);
}
