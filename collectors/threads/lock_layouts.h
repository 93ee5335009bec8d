// How libc lays out its locks in memory. Only glibc's mutex and rwlock are known.
#pragma once

#include <optional>
#include <string_view>

#include "collectors/view/process_view.h"

namespace profpack {

struct FoundLock {
  std::string_view type;
  std::uint64_t address;
  std::optional<int> holder;  // 0 if it is free; empty if the lock does not record one
};

// Whether a thread that waits for a lock could pass this to futex as the expected value.
bool locks_sleep_on(std::uint32_t value);

// The lock that the futex word at `word` is part of, if all the fields around it are plausible.
std::optional<FoundLock> find_lock(std::uint64_t word, const Memory& memory);

}  // namespace profpack
