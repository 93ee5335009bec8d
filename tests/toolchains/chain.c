// One chain of calls for each of the CPU, a sleeping thread and the heap. The tests build it.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FRAME __attribute__((noinline))

static volatile unsigned long sink;
static void* volatile kept;

static inline __attribute__((always_inline)) void mix(void) {
  for (int round = 0; round < 100000; ++round) sink = sink * 31 + round;
}

FRAME void burn_leaf(void) { mix(); }

FRAME void burn_middle(void) {
  volatile char buffer[300];
  buffer[0] = 1;
  burn_leaf();
  sink += buffer[0];
}

FRAME void* burn_thread(void* nothing) {
  while (kept) burn_middle();
  return nothing;
}

// Leaves return addresses where the next frame has its padding.
FRAME void litter(int depth) {  // NOLINT(misc-no-recursion)
  if (depth > 0) litter(depth - 1);
  ++sink;
}

FRAME void nap_leaf(void) {
  _Alignas(64) char line[64];
  sink += read(STDIN_FILENO, line, sizeof line);
}

FRAME void nap_middle(void) {
  litter(20);
  nap_leaf();
  ++sink;
}

// NOLINTNEXTLINE(*DeprecatedOrUnsafeBufferHandling)
FRAME void hold_leaf(void) { kept = memset(malloc(8 << 20), 1, 8 << 20); }

FRAME void hold_middle(void) {
  hold_leaf();
  ++sink;
}

FRAME void* hold_thread(void* nothing) {
  hold_middle();
  return nothing;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, hold_thread, NULL);
  pthread_join(thread, NULL);
  pthread_create(&thread, NULL, burn_thread, NULL);
  puts("ready");
  fflush(stdout);
  nap_middle();
  return 0;
}
