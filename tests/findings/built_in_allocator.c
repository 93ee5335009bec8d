// Has jemalloc linked in and hidden, as valkey has, so that libc's malloc still reaches the probe.
// It stores 8 MB for each line of its input.
#include <jemalloc/jemalloc.h>
#include <stdio.h>
#include <string.h>

int main(void) {
  static void* volatile block;
  for (char line[64];
       puts("ready") >= 0 && fflush(stdout) == 0 && fgets(line, sizeof line, stdin);) {
    // NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.*): glibc has no memset_s
    for (int count = 0; count < 8000; ++count) block = mallocx(1000, 0), memset(block, 1, 1000);
  }
}
