// A program with its allocator built in, which no preloaded library can see.
#include <cstddef>

#include "target.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): glibc's name
extern "C" void* __libc_malloc(std::size_t size);
extern "C" void* malloc(std::size_t size) noexcept { return __libc_malloc(size); }

int main() { await_command(); }
