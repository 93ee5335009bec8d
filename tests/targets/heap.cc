// Allocates known amounts at known sites. Each command is one case.
#include <dlfcn.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <new>

#include "target.h"

extern "C" {
[[gnu::weak]] void* mallocx(std::size_t size, int flags);
[[gnu::weak]] void* rallocx(void* block, std::size_t size, int flags);
[[gnu::weak]] void dallocx(void* block, int flags);
[[gnu::weak]] void sdallocx(void* block, std::size_t size, int flags);
}

// NOLINTBEGIN(clang-analyzer-unix.Malloc,clang-analyzer-cplusplus.NewDeleteLeaks): leaks are the
// point

KNOWN void keep_small() {
  for (int count = 0; count < 2'000'000; ++count) keep(malloc(104));
}

KNOWN void keep_large() {
  for (int count = 0; count < 100; ++count) keep(malloc(3'000'001));
}

KNOWN void free_all() {
  for (int count = 0; count < 2'000'000; ++count) free(keep(malloc(500)));
}

KNOWN void mixed() {
  long kept = 0;
  long all = 0;
  for (long count = 0; count < 9000; ++count) {
    const long size = (17L + count % 13) << (count % 15);
    char* block = keep(new char[size]);
    all += size;
    if (count % 2 == 0) {
      kept += size;
    } else {
      delete[] block;
    }
  }
  tell("mixed_kept", kept);
  tell("mixed_all", all);
}

constexpr std::size_t kSize = 4096;
constexpr std::align_val_t kAligned{256};

// Each keeps one block of kSize, and frees another.
#define FAMILY(name, allocate, release) \
  KNOWN void by_##name() {              \
    keep(allocate);                     \
    void* p = keep(allocate);           \
    release;                            \
  }

inline void* aligned_by_posix() __attribute__((always_inline));
inline void* aligned_by_posix() {
  void* block = nullptr;
  return posix_memalign(&block, 64, kSize) == 0 ? block : nullptr;
}

FAMILY(malloc, malloc(kSize), free(p))
FAMILY(calloc, calloc(4, kSize / 4), free(p))
FAMILY(realloc, realloc(keep<void*>(nullptr), kSize), free(p))
FAMILY(reallocarray, reallocarray(nullptr, 4, kSize / 4), free(p))
FAMILY(aligned_alloc, aligned_alloc(64, kSize), free(p))
FAMILY(memalign, memalign(64, kSize), free(p))
FAMILY(posix_memalign, aligned_by_posix(), free(p))
FAMILY(valloc, valloc(kSize), free(p))  // NOLINT(concurrency-mt-unsafe)
FAMILY(new, operator new(kSize), operator delete(p))
FAMILY(new_sized, operator new(kSize), operator delete(p, kSize))
FAMILY(new_array, operator new[](kSize), operator delete[](p))
FAMILY(new_array_sized, operator new[](kSize), operator delete[](p, kSize))
FAMILY(new_nothrow, operator new(kSize, std::nothrow), operator delete(p, std::nothrow))
FAMILY(new_array_nothrow, operator new[](kSize, std::nothrow), operator delete[](p, std::nothrow))
FAMILY(new_aligned, operator new(kSize, kAligned), operator delete(p, kAligned))
FAMILY(new_aligned_sized, operator new(kSize, kAligned), operator delete(p, kSize, kAligned))
FAMILY(new_array_aligned, operator new[](kSize, kAligned), operator delete[](p, kAligned))
FAMILY(
    new_array_aligned_sized, operator new[](kSize, kAligned), operator delete[](p, kSize, kAligned))
FAMILY(new_aligned_nothrow, operator new(kSize, kAligned, std::nothrow),
                            operator delete(p, kAligned, std::nothrow))
FAMILY(new_array_aligned_nothrow, operator new[](kSize, kAligned, std::nothrow),
                                  operator delete[](p, kAligned, std::nothrow))
FAMILY(mallocx, mallocx(kSize, 0), dallocx(p, 0))
FAMILY(mallocx_sized, mallocx(kSize, 0), sdallocx(p, kSize, 0))

KNOWN void* before_growing() { return keep(malloc(1000)); }
KNOWN void grow(void* block) { keep(realloc(block, 70'001)); }
KNOWN void growx(void* block) { keep(rallocx(block, 70'002, 0)); }
KNOWN void* before_failing() { return keep(malloc(2000)); }

void family() {
  for (const auto allocate : {by_malloc,
                              by_calloc,
                              by_realloc,
                              by_reallocarray,
                              by_aligned_alloc,
                              by_memalign,
                              by_posix_memalign,
                              by_valloc,
                              by_new,
                              by_new_sized,
                              by_new_array,
                              by_new_array_sized,
                              by_new_nothrow,
                              by_new_array_nothrow,
                              by_new_aligned,
                              by_new_aligned_sized,
                              by_new_array_aligned,
                              by_new_array_aligned_sized,
                              by_new_aligned_nothrow,
                              by_new_array_aligned_nothrow}) {
    allocate();
  }
  grow(before_growing());
  EXPECT(realloc(before_failing(), keep(SIZE_MAX / 2)) == nullptr);
  tell("has_mallocx", mallocx != nullptr ? 1 : 0);
  if (mallocx == nullptr) return;
  by_mallocx();
  by_mallocx_sized();
  growx(before_growing());
}

KNOWN void* in_parent() { return keep(malloc(1'000'001)); }
KNOWN void in_child() { keep(malloc(2'000'002)); }

void fork_worker() {
  void* inherited = in_parent();
  std::array<int, 2> done{};
  EXPECT(pipe(done.data()) == 0);
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    free(inherited);
    in_child();
    close(done[1]);
    while (keep(true)) pause();
  }
  close(done[1]);
  char byte = 0;
  EXPECT(read(done[0], &byte, 1) == 0);
  tell("child", child);
}

// NOLINTEND(clang-analyzer-unix.Malloc,clang-analyzer-cplusplus.NewDeleteLeaks)

void use_plugin(const std::string& path) {
  void* plugin = dlopen(path.c_str(), RTLD_NOW);
  if (plugin == nullptr) std::abort();
  const auto run = reinterpret_cast<void (*)()>(dlsym(plugin, "run_plugin"));
  tell("plugin_at", reinterpret_cast<long>(run));
  run();
  dlclose(plugin);
}

int main(int /*argc*/, char** argv) {
  while (keep(true)) {
    const std::string command = await_command();
    if (command == "small") keep_small();
    if (command == "large") keep_large();
    if (command == "freed") free_all();
    if (command == "mixed") mixed();
    if (command == "family") family();
    if (command == "fork") fork_worker();
    if (command == "exec") execv(argv[0], argv);
    if (command == "hide") prctl(PR_SET_DUMPABLE, 0);
    if (command.starts_with("exec ")) execl(&command[5], &command[5], nullptr);
    if (command == "close") closefrom(3);
    if (command.ends_with(".so")) use_plugin(command);
  }
}
