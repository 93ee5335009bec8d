// Which allocators a process has besides glibc's, from its modules.
#pragma once

#include <set>
#include <string_view>

#include "collectors/code/image.h"
#include "collectors/model/stack.h"

namespace profpack {

// Such as "jemalloc", or empty.
std::string_view allocator_library_among(const std::set<const Module*>& modules);

// The same for one that is linked into the file, even a stripped one. It reads the file's
// constants.
std::string_view allocator_built_into(const Image& image);

// dlmopen and LD_AUDIT load a libc into each namespace, and each has a malloc of its own.
bool has_second_libc(const std::set<const Module*>& modules);

}  // namespace profpack
