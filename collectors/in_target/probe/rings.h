// Writes to the region's rings, which overwrite what no agent has read in time. Signal-safe.
#pragma once

#include "collectors/in_target/probe/arena.h"
#include "collectors/in_target/probe/probe_state.h"

namespace profpack::probe {

// Makes the ring when it is first needed. False if the region has no room for it.
template <typename Entry>
bool ensure_ring(const RegionGuard& guard) {
  region::Offset& slots = arena::at<region::Ring>(region::ring_offset<Entry>()).slots;
  if (load(slots) == 0) claim(slots, arena::allocate(guard, sizeof(Entry) * Entry::kSlots));
  return load(slots) != 0;
}

template <typename Entry, typename Fill>
void append_to_ring(const RegionGuard& guard, Fill fill) {
  if (!ensure_ring<Entry>(guard)) return;
  auto& ring = arena::at<region::Ring>(region::ring_offset<Entry>());
  const std::uint64_t number = add(ring.count, 1);
  Entry& entry = (&arena::at<Entry>(ring.slots))[number % Entry::kSlots];
  fill(entry);
  store(entry.hash, region::hash_of(entry, number));
}

}  // namespace profpack::probe
