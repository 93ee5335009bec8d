#include "collectors/link/live_block_list.h"

#include "collectors/region/sections.h"

namespace profpack {

std::vector<region::LiveBlock> read_live_blocks(const ProbeRegion& region) {
  constexpr std::uint64_t kLimit = region::Frame::kAddressMask;
  const auto section = region::read_section<region::LiveBlocksSection>(region, region.header());
  std::vector<region::LiveBlock> blocks;
  region::Offset offset = section ? section->newest : 0;
  for (std::size_t count = 0; offset != 0 && count < kMostLiveBlocks; ++count) {
    const auto node = region.read<region::LiveBlock>(offset);
    if (!node) break;
    if (node->address != 0 && node->address < kLimit && node->sample.size < kLimit) {
      blocks.push_back(*node);
    }
    offset = node->older;
  }
  return blocks;
}

}  // namespace profpack
