// Its constructor allocates, asks the loader and starts a thread, maybe before the probe's has run.
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static char* grown;
static char* freed;

static void* allocate(void* text) { return strdup(text); }

__attribute__((constructor)) static void start(void) {
  grown = allocate("early");
  if (dlsym(RTLD_NEXT, "no_such_function") == NULL) dlerror();  // NOLINT(concurrency-mt-unsafe)
  pthread_t thread;
  if (pthread_create(&thread, NULL, allocate, "thread") == 0) pthread_join(thread, (void**)&freed);
}

int early_blocks_survive(void) {
  char* larger = realloc(grown, 1000000);
  const int is_intact = larger && strcmp(larger, "early") == 0 && strcmp(freed, "thread") == 0;
  free(larger);
  free(freed);
  return is_intact;
}
