// An allocator as demanding as real ones are: its first call locks, tries locks and asks the
// loader, which allocates. It counts the calls that it gets, and never reuses memory.
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { kArenaBytes = 1 << 30 };

struct Header {
  size_t size;
  size_t guard;  // where glibc has a block's size; to glibc, this one reaches unmapped memory
};

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static char* next;
static char* end;
static _Atomic long calls;

static void start(void) {
  if (pthread_mutex_trylock(&start_lock) != 0) abort();
  next = mmap(NULL, kArenaBytes, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  end = next + kArenaBytes;
  if (dlsym(RTLD_NEXT, "no_such_function") == NULL) dlerror();  // NOLINT(concurrency-mt-unsafe)
  pthread_mutex_unlock(&start_lock);
}

static void* take(size_t alignment, size_t size) {
  ++calls;
  pthread_mutex_lock(&lock);
  if (next == NULL) start();
  char* block = next + sizeof(struct Header);
  block += -(uintptr_t)block & ((alignment < 16 ? 16 : alignment) - 1);
  if (size < (size_t)(end - block)) {
    ((struct Header*)block)[-1] = (struct Header){size, (size_t)1 << 60};
    next = block + size;
  } else {
    block = NULL;
    errno = ENOMEM;
  }
  pthread_mutex_unlock(&lock);
  return block;
}

void* malloc(size_t size) { return take(1, size); }
void* calloc(size_t count, size_t size) { return take(1, count * size); }
void* memalign(size_t alignment, size_t size) { return take(alignment, size); }
void* aligned_alloc(size_t alignment, size_t size) { return take(alignment, size); }
void free(void* block) { calls += block != NULL; }

int posix_memalign(void** block, size_t alignment, size_t size) {
  *block = take(alignment, size);
  return *block == NULL ? ENOMEM : 0;
}

void* realloc(void* old, size_t size) {
  char* block = take(1, size);
  const size_t old_size = old == NULL ? 0 : ((struct Header*)old)[-1].size;
  for (size_t at = 0; block != NULL && at < old_size && at < size; ++at) {
    block[at] = ((char*)old)[at];
  }
  return block;
}

// Small allocators often have such a stub, for a function that their programs never call.
size_t malloc_usable_size(void* block) {
  (void)block;
  abort();
}

long calls_seen(void) { return calls; }

void with_allocator_locked(void (*work)(void*), void* argument) {
  pthread_mutex_lock(&lock);
  work(argument);
  pthread_mutex_unlock(&lock);
}
