// Puts a copy of the program's code in its place, as servers do to get huge pages.
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

extern char etext[];
void _init(void);  // NOLINT(bugprone-reserved-identifier)

__attribute__((constructor)) static void move_text(void) {
  char* start = (char*)((uintptr_t)_init / 4096 * 4096);  // NOLINT(performance-no-int-to-ptr)
  const size_t size = ((size_t)(etext - start) + 4095) / 4096 * 4096;
  void* copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  // NOLINTNEXTLINE(*DeprecatedOrUnsafeBufferHandling)
  memcpy(copy, start, size);
  mprotect(copy, size, PROT_READ | PROT_EXEC);
  if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) abort();
}
