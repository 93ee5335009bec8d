// The region's file and mappings, and the allocation of records in it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "collectors/in_target/probe/probe_state.h"
#include "collectors/in_target/probe/system_calls.h"

namespace profpack::probe::arena {

inline constexpr CallSet kCallsToGrow = set_of({SYS_mremap, SYS_munmap, SYS_prlimit64});

// Call once, at start-up.
void learn_host();

// Makes an empty region and returns its header, or null if the host's limits do not allow one.
region::Header* create();

// In a forked child: lets go of the parent's region.
void abandon();

// The same where a hook still has pointers into it: they lead to private zeros from then on.
void replace_with_scratch();

// The region's descriptor, as it was made, or -1. The program may have closed or reused the number.
int descriptor();

// Where it could not have a high number. An agent then reads the process's memory.
void close_descriptor_if_in_the_way();

// The last region made, even in a child that must not write to it; or null.
const region::Header* latest_header();

// Maps more ahead of need, before the program forbids system calls.
void map_ahead();

// Zeroed bytes, or 0 when the region is full. Signal-safe. Rarely, it maps another chunk.
region::Offset allocate(const RegionGuard& guard, std::uint32_t bytes);

// The same from the reserve, which is kept for counting what is lost.
region::Offset allocate_from_reserve(std::uint32_t bytes);

std::byte* bytes_at(region::Offset offset);

template <typename T>
T& at(region::Offset offset) {
  return *reinterpret_cast<T*>(bytes_at(offset));
}

}  // namespace profpack::probe::arena
