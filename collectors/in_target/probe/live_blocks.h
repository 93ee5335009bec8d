// The sampled blocks that are not yet freed. Lock-free.
//
// Nearly every `free` is of a block that was not sampled, and one byte of a counting filter says
// so. Behind it is an exact hash table whose nodes are reused but never unlinked.
#pragma once

#include <cstdint>
#include <optional>

#include "collectors/in_target/probe/probe_state.h"
#include "collectors/region/heap_layout.h"

namespace profpack::probe {

using region::SampledBlock;

// One count covers some 700 bytes of addresses, so a whole heap needs few cache lines of the
// filter. The odd factor spreads blocks that are aligned alike. Using only the address's low half
// makes `free` an instruction shorter.
inline std::uint8_t& filter_count_of(std::uint64_t address) {
  const std::uint32_t scattered = static_cast<std::uint32_t>(address) * 23;
  return process.live_filter[scattered / ((std::uint64_t{1} << 32) / process.live_filter.size())];
}

inline bool may_be_sampled(const void* block) {
  return load(filter_count_of(address_of(block))) != 0;
}

// Exact, where may_be_sampled has false positives.
bool is_live_block(const void* block);

// Counts the block as live at its site, until it is removed. It must not be live already.
void add_live_block(const RegionGuard& guard, const void* block, const SampledBlock& sample);

std::optional<SampledBlock> remove_live_block(const RegionGuard& guard, const void* block);

}  // namespace profpack::probe
