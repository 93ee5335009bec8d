// The sampled blocks that are not yet freed, so that an agent can see which of them are resident.
#pragma once

#include <cstdint>

#include "collectors/region/region_layout.h"

namespace profpack::region {

struct SampledBlock {
  std::uint64_t size;
  std::uint32_t rounding;
  Offset site;
};

// A node of the probe's hash table. Nodes are reused, so an agent may catch one as it changes.
struct LiveBlock {
  std::uint64_t address;  // 0 when vacant
  SampledBlock sample;
  Offset next_in_bucket;
  Offset older;
};

struct LiveBlocksSection {
  static constexpr std::uint32_t kKind = 8;
  Offset newest;
};

static_assert(sizeof(LiveBlock) == 32);

}  // namespace profpack::region
