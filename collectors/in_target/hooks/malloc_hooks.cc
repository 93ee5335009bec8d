// The malloc family, and jemalloc's extensions to it.
#include "collectors/in_target/hooks/malloc_hooks.h"

#include <cstddef>

#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/heap_sampler.h"
#include "collectors/in_target/probe/hook.h"

using namespace profpack::probe;
using std::size_t;

namespace {

[[gnu::noinline]] void* malloc_at_checkpoint(size_t size) { return allocate<"malloc">(size, size); }

size_t product(size_t count, size_t size) {
  size_t bytes = 0;
  return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

// musl builds some functions on the hooked ones, below a frame that cannot be unwound. And once
// malloc is hooked, its calloc reads every page of a block, even of a fresh mapping.
template <Symbol kName>
bool is_musls() {
  return profpack::libc::is_musl() && next_is_libcs<kName>() && next_is_libcs<"malloc">() &&
         !is_malloc_defined_earlier;
}

[[gnu::noinline]] void* calloc_on_musl(size_t size) {
  constexpr size_t kAlwaysMapped = 256 << 10;  // in both of musl's allocators
  void* block = allocate<"malloc">(size, size);
  return block != nullptr && size < kAlwaysMapped ? __builtin_memset(block, 0, size) : block;
}

[[gnu::noinline]] int posix_memalign_on_musl(void** block, size_t alignment, size_t size) {
  if (alignment < sizeof(void*)) return EINVAL;
  void* made = allocate<"aligned_alloc">(size, alignment, size);
  if (made == nullptr) return errno;
  *block = made;
  return 0;
}

char* strndup_on_musl(const char* text, size_t most) {
  size_t length = 0;
  while (length < most && text[length] != '\0') ++length;
  auto* copy = static_cast<char*>(allocate<"malloc">(length + 1, length + 1));
  if (copy == nullptr) return nullptr;
  copy[length] = '\0';
  return static_cast<char*>(__builtin_memcpy(copy, text, length));
}

char* strdup_on_musl(const char* text) {
  const size_t size = __builtin_strlen(text) + 1;
  void* copy = allocate<"malloc">(size, size);
  return copy == nullptr ? nullptr : static_cast<char*>(__builtin_memcpy(copy, text, size));
}

}  // namespace

// These are not exported, since on glibc they would only cost.
void profpack::probe::hook_musls_string_copies() {
  if (!is_musls<"malloc">()) return;
  for (const auto& [name, hook] :
       {std::pair{"strdup", reinterpret_cast<void*>(&strdup_on_musl)},
        std::pair{"strndup", reinterpret_cast<void*>(&strndup_on_musl)}}) {
    if (count_definitions(name) == 1) redirect_imports(name, hook);
  }
}

// The hottest hook counts first, so that it can end in a tail call.
PROFPACK_HOOK void* malloc(size_t size) noexcept {
  return count_down(size) ? call_next<"malloc", void*>(size) : malloc_at_checkpoint(size);
}

PROFPACK_HOOK void* calloc(size_t count, size_t size) noexcept {
  if (is_musls<"calloc">()) return calloc_on_musl(product(count, size));
  return allocate<"calloc">(product(count, size), count, size);
}

PROFPACK_HOOK void* realloc(void* block, size_t size) noexcept {
  return reallocate<"realloc">(size, block, size);
}

PROFPACK_HOOK void* reallocarray(void* block, size_t count, size_t size) noexcept {
  return reallocate<"reallocarray">(product(count, size), block, count, size);
}

PROFPACK_HOOK void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return allocate<"aligned_alloc">(size, alignment, size);
}

PROFPACK_HOOK void* memalign(size_t alignment, size_t size) noexcept {
  return allocate<"memalign">(size, alignment, size);
}

PROFPACK_HOOK int posix_memalign(void** block, size_t alignment, size_t size) noexcept {
  if (is_musls<"posix_memalign">()) return posix_memalign_on_musl(block, alignment, size);
  int error = 0;
  count_once<"posix_memalign">(size, [&] {
    error = call_next<"posix_memalign">(block, alignment, size);
    return error == 0 ? *block : nullptr;
  });
  return error;
}

PROFPACK_HOOK void* valloc(size_t size) noexcept { return allocate<"valloc">(size, size); }
PROFPACK_HOOK void* pvalloc(size_t size) noexcept { return allocate<"pvalloc">(size, size); }

PROFPACK_HOOK void free(void* block) noexcept { release<"free">(block); }

PROFPACK_HOOK void free_sized(void* block, size_t size) noexcept {
  release<"free_sized">(block, size);
}

PROFPACK_HOOK void free_aligned_sized(void* block, size_t alignment, size_t size) noexcept {
  release<"free_aligned_sized">(block, alignment, size);
}

PROFPACK_HOOK void* mallocx(size_t size, int flags) {
  return allocate<"mallocx">(size, size, flags);
}

PROFPACK_HOOK void* rallocx(void* block, size_t size, int flags) {
  return reallocate<"rallocx">(size, block, size, flags);
}

// Resizes in place, and returns the size that the block has afterwards.
PROFPACK_HOOK size_t xallocx(void* block, size_t size, size_t extra, int flags) {
  const auto before = call_next<"sallocx", size_t>(block, flags);
  const auto after = call_next<"xallocx", size_t>(block, size, extra, flags);
  if (after != before) {
    if (may_be_sampled(block)) forget_sampled(block);
    count_once<"xallocx">(after, [&] { return block; });
  }
  return after;
}

PROFPACK_HOOK void dallocx(void* block, int flags) { release<"dallocx">(block, flags); }

PROFPACK_HOOK void sdallocx(void* block, size_t size, int flags) {
  release<"sdallocx">(block, size, flags);
}
