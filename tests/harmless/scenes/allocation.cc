#include <dlfcn.h>
#include <malloc.h>

#include <cstring>
#include <new>

#include "scene.h"

namespace {

constexpr std::size_t kTooMuch = SIZE_MAX / 2;

// -1 for no block; else 0 if it is aligned.
long misalignment(void* block, std::size_t alignment = 8) {
  const long result = block == nullptr ? -1 : reinterpret_cast<long>(keep(block)) % alignment;
  const int error = errno;
  free(block);
  errno = error;
  return result;
}

void show_failure_of_new(void* (*allocate)()) {
  try {
    SHOW(keep(allocate()) == nullptr);
  } catch (const std::bad_alloc&) {
    std::puts("bad_alloc");
  }
}

}  // namespace

// Libraries test for these by weak references.
extern "C" [[gnu::weak]] void* mallocx(std::size_t size, int flags);
extern "C" [[gnu::weak]] void sdallocx(void* block, std::size_t size, int flags);

SCENE(allocation_results) {
  for (const std::size_t size : {std::size_t{0}, std::size_t{100}, kTooMuch, SIZE_MAX}) {
    SHOW(misalignment(malloc(keep(size))));
    SHOW(misalignment(calloc(keep(size), 4)));
    SHOW(misalignment(realloc(keep<void*>(nullptr), keep(size))));
    SHOW(misalignment(valloc(keep(size)), 4096));
    SHOW(pvalloc(keep(size)) == nullptr);  // jemalloc has none, and could not free it
    for (const std::size_t alignment : {1, 64, 8192}) {
      char mark = 0;
      void* untouched = &mark;
      SHOW(posix_memalign(&untouched, keep(alignment), keep(size)));
      SHOW(untouched == &mark);
      SHOW(misalignment(memalign(keep(alignment), keep(size)), alignment));
      SHOW(misalignment(aligned_alloc(keep(alignment), keep(size)), alignment));
    }
  }
  char* text = strdup("kept");
  SHOW(realloc(keep(text), keep(kTooMuch)) == nullptr);
  SHOW(reallocarray(keep(text), keep(kTooMuch), 4) == nullptr);
  text = static_cast<char*>(reallocarray(text, 1000, 1000));
  std::puts(text);
  SHOW(malloc_usable_size(text) >= 1'000'000);
  SHOW(malloc_usable_size(malloc(100)));
  SHOW(realloc(text, keep(0)) == nullptr);
  SHOW((free(keep<void*>(nullptr)), 0));
}

SCENE(new_handlers) {
  for (const bool has_handler : {false, true}) {
    for (void* (*allocate)() : {
             +[] { return operator new(keep(kTooMuch)); },
             +[] { return operator new[](keep(kTooMuch), std::nothrow); },
             +[] { return operator new[](keep(kTooMuch), std::align_val_t{64}); },
             +[] { return operator new(keep(kTooMuch), std::align_val_t{64}, std::nothrow); },
         }) {
      if (has_handler) {
        std::set_new_handler([] {
          std::puts("handler");
          std::set_new_handler(nullptr);
        });
      }
      show_failure_of_new(allocate);
    }
  }
}

SCENE(optional_functions) {
  SHOW(dlerror() == nullptr);
  SHOW(keep(&mallocx) != nullptr);
  if (keep(&mallocx) != nullptr) SHOW((sdallocx(mallocx(100, 0), 100, 0), 0));
  for (const char* name : {"mallocx", "xallocx", "dallocx", "free_sized", "free_aligned_sized"}) {
    SHOW(dlsym(RTLD_DEFAULT, name) != nullptr);
  }
}

// libc's reallocarray calls whichever realloc the program has.
SCENE(grows_an_array) {
  void* array = nullptr;
  for (std::size_t count = 1; count < 100; ++count) array = keep(reallocarray(array, count, 100));
  SHOW(array != nullptr);
}
