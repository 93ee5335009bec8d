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

// Creates an empty region and returns its header, or null if the process's limits allow none.
region::Header* create();

// In a forked child: unmaps and closes the parent's region.
void abandon();

// For a child in which a hook still points into the region: maps private zero pages over it.
void replace_with_scratch();

// The region's descriptor, as it was made, or -1. The program may have closed or reused the number.
int descriptor();

// Closes the descriptor if it could not be moved to a high number. Agents then use /proc/PID/mem.
void close_descriptor_if_in_the_way();

// The last region made, even in a child that must not write to it; or null.
const region::Header* latest_header();

// Maps several chunks in advance, before a seccomp filter forbids it.
void map_ahead();

// Zeroed bytes, or 0 when the region is full. Signal-safe. Rarely, it maps another chunk.
region::Offset allocate(const RegionGuard& guard, std::uint32_t bytes);

// Allocates from the reserve, which holds the sections and the sites that count lost stacks.
region::Offset allocate_from_reserve(std::uint32_t bytes);

std::byte* bytes_at(region::Offset offset);

template <typename T>
T& at(region::Offset offset) {
  return *reinterpret_cast<T*>(bytes_at(offset));
}

// Lists a section that has been allocated. One that is never needed then costs no page fault.
template <typename Section>
Section& list_section(const region::Header& header, region::Offset offset) {
  auto& table = at<region::SectionTable>(header.cpu_samples.section_table);
  std::get<Section::kKind - 1>(table) = {Section::kKind, offset, sizeof(Section)};
  return at<Section>(offset);
}

}  // namespace profpack::probe::arena
