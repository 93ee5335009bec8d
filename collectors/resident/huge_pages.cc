// Huge pages that the samples alone do not show.
#include <algorithm>

#include "collectors/resident/process_pages.h"

namespace profpack {

// Before Linux 5.11, a sample lacks its page's size. A block that has filled with far too few
// faults is then a huge page. Returns the blocks that such samples now stand for.
std::set<std::uint64_t> ProcessPages::find_huge_pages(Clock::time_point settled) {
  std::set<std::uint64_t> near;
  std::erase_if(unsized_, [&](std::uint64_t index) {
    const auto found = blocks_.find(index);
    if (found == blocks_.end() || found->second.touches.empty()) return true;
    Block& block = found->second;
    if (block.touched_at > settled) return false;
    double explained = 0;
    for (const Touch& touch : block.touches) explained += touch.bytes;
    if (!block.new_pages().all() || 8 * explained > static_cast<double>(block_bytes())) return true;

    Touch latest = std::move(block.touches.back());
    block.touches.pop_back();
    std::ranges::for_each(block.touches, &Touch::count_as_released);
    latest.bytes *= kBlockPages;
    latest.is_huge = true;
    const unwind::AddressRange range = blocks_near(index, latest.bytes);
    for (auto at = range.start; at < range.end; ++at) near.insert(at);
    block.touches = {std::move(latest)};
    return true;
  });
  return near;
}

// A buffer that is not aligned has small pages at its ends, and huge ones between. The many faults
// at the ends lengthen the period, so the few between go unsampled.
auto ProcessPages::gaps_between_samples() const -> std::vector<Gap> {
  static constexpr double kLongestGap = 256;
  const auto longest_beside = [](const Touch& touch) {
    return std::min(8 * (touch.bytes / touch.unit() - 1), kLongestGap);
  };
  std::vector<Gap> gaps;
  Gap gap;
  for (const auto& [index, block] : blocks_) {
    if (block.touches.empty()) continue;
    const auto [lowest, highest] = std::ranges::minmax_element(block.touches, {}, &Touch::page);
    gap.blocks.end = index;
    if (gap.below != nullptr && gap.below->toucher == lowest->toucher &&
        static_cast<double>(gap.blocks.size()) <=
            std::max(longest_beside(*gap.below), longest_beside(*lowest))) {
      gaps.push_back(gap);
    }
    gap = {{index + 1}, &*highest};
  }
  return gaps;
}

}  // namespace profpack
