// Every replaceable `operator new` and `operator delete`.
#include <cstddef>
#include <new>

#include "collectors/in_target/probe/heap_sampler.h"
#include "collectors/in_target/probe/hook.h"

using namespace profpack::probe;
using std::align_val_t;
using std::nothrow_t;
using std::size_t;

PROFPACK_EXPORT void* operator new(size_t size) { return allocate<"_Znwm">(size, size); }

PROFPACK_EXPORT void* operator new(size_t size, const nothrow_t& tag) noexcept {
  return allocate<"_ZnwmRKSt9nothrow_t">(size, size, &tag);
}

PROFPACK_EXPORT void* operator new(size_t size, align_val_t alignment) {
  return allocate<"_ZnwmSt11align_val_t">(size, size, alignment);
}

PROFPACK_EXPORT void* operator new(size_t size, align_val_t alignment,
                                   const nothrow_t& tag) noexcept {
  return allocate<"_ZnwmSt11align_val_tRKSt9nothrow_t">(size, size, alignment, &tag);
}

PROFPACK_EXPORT void* operator new[](size_t size) { return allocate<"_Znam">(size, size); }

PROFPACK_EXPORT void* operator new[](size_t size, const nothrow_t& tag) noexcept {
  return allocate<"_ZnamRKSt9nothrow_t">(size, size, &tag);
}

PROFPACK_EXPORT void* operator new[](size_t size, align_val_t alignment) {
  return allocate<"_ZnamSt11align_val_t">(size, size, alignment);
}

PROFPACK_EXPORT void* operator new[](size_t size, align_val_t alignment,
                                     const nothrow_t& tag) noexcept {
  return allocate<"_ZnamSt11align_val_tRKSt9nothrow_t">(size, size, alignment, &tag);
}

PROFPACK_EXPORT void operator delete(void* block) noexcept { release<"_ZdlPv">(block); }

PROFPACK_EXPORT void operator delete(void* block, size_t size) noexcept {
  release<"_ZdlPvm">(block, size);
}

PROFPACK_EXPORT void operator delete(void* block, const nothrow_t& tag) noexcept {
  release<"_ZdlPvRKSt9nothrow_t">(block, &tag);
}

PROFPACK_EXPORT void operator delete(void* block, align_val_t alignment) noexcept {
  release<"_ZdlPvSt11align_val_t">(block, alignment);
}

PROFPACK_EXPORT void operator delete(void* block, size_t size, align_val_t alignment) noexcept {
  release<"_ZdlPvmSt11align_val_t">(block, size, alignment);
}

PROFPACK_EXPORT void operator delete(void* block, align_val_t alignment,
                                     const nothrow_t& tag) noexcept {
  release<"_ZdlPvSt11align_val_tRKSt9nothrow_t">(block, alignment, &tag);
}

PROFPACK_EXPORT void operator delete[](void* block) noexcept { release<"_ZdaPv">(block); }

PROFPACK_EXPORT void operator delete[](void* block, size_t size) noexcept {
  release<"_ZdaPvm">(block, size);
}

PROFPACK_EXPORT void operator delete[](void* block, const nothrow_t& tag) noexcept {
  release<"_ZdaPvRKSt9nothrow_t">(block, &tag);
}

PROFPACK_EXPORT void operator delete[](void* block, align_val_t alignment) noexcept {
  release<"_ZdaPvSt11align_val_t">(block, alignment);
}

PROFPACK_EXPORT void operator delete[](void* block, size_t size, align_val_t alignment) noexcept {
  release<"_ZdaPvmSt11align_val_t">(block, size, alignment);
}

PROFPACK_EXPORT void operator delete[](void* block, align_val_t alignment,
                                       const nothrow_t& tag) noexcept {
  release<"_ZdaPvSt11align_val_tRKSt9nothrow_t">(block, alignment, &tag);
}
