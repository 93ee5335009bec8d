// Some locks are one word, which looks like a condition variable's or a latch's. What tells them
// apart is the function that sleeps on it, and that is known by its instructions, without symbols.
#pragma once

#include <cstdint>
#include <span>

#include "collectors/model/stack.h"
#include "collectors/unwind/memory_view.h"

namespace profpack {

enum class LockCode : std::uint8_t { kUnknown, kOther, kLibcLock, kRustMutex, kRustRwLock };

// Of one whole function of x86-64 code.
LockCode lock_code_of(std::span<const std::byte> function);

// Of the function that the frame is in. Unknown if it has no unwind entry, and on aarch64.
LockCode lock_code_at(const Frame& frame);

// Whether it is in libc, in a shared library of Abseil's, or in the probe.
bool is_in_lock_library(const Frame& frame);

// The run-time addresses of its function; empty if it has no unwind entry.
unwind::AddressRange function_around(const Frame& frame);

}  // namespace profpack
