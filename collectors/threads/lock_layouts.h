// How glibc and musl lay out what a thread can wait for. Memory of any other shape gets no name.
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

// The id of the thread whose end is awaited, if the word is part of that thread's descriptor.
std::optional<int> find_joined(std::uint64_t word, std::uint32_t expected, bool is_shared,
                               const Memory& memory);

// Whether a thread that sleeps on the value 2 there waits for one of musl's condition variables.
bool is_musl_condition(std::uint64_t word, const Memory& memory);

}  // namespace profpack
