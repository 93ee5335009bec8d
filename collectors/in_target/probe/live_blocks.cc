#include "collectors/in_target/probe/live_blocks.h"

#include "collectors/in_target/probe/arena.h"
#include "collectors/in_target/probe/sites.h"

namespace profpack::probe {
namespace {

using region::Offset;

// Only the thread that owns a block touches `sample`, so the address is the node's only lock.
using Node = region::LiveBlock;

Offset& bucket_of(std::uint64_t address) {
  return slot_for(process.live_buckets, scatter(address));
}

template <typename Predicate>
Node* find_node(std::uint64_t address, Predicate accept) {
  for (Offset offset = load(bucket_of(address)); offset != 0;) {
    auto& node = arena::at<Node>(offset);
    if (accept(node)) return &node;
    offset = node.next_in_bucket;
  }
  return nullptr;
}

Node* node_of(std::uint64_t address) {
  if (address == 0) return nullptr;
  return find_node(address, [&](Node& node) { return load(node.address) == address; });
}

// Null if the region is full.
region::LiveBlocksSection* section_of(const RegionGuard& guard) {
  using Section = region::LiveBlocksSection;
  if (load(process.live_blocks) == 0) {
    const Offset offset = arena::allocate(guard, sizeof(Section));
    if (offset == 0) return nullptr;
    if (claim(process.live_blocks, offset)) arena::list_section<Section>(guard.header(), offset);
  }
  return &arena::at<Section>(load(process.live_blocks));
}

Node* claim_node(const RegionGuard& guard, std::uint64_t address) {
  Node* reused = find_node(address, [&](Node& node) { return claim(node.address, address); });
  if (reused != nullptr) return reused;
  auto* section = section_of(guard);
  const Offset offset = section != nullptr ? arena::allocate(guard, sizeof(Node)) : 0;
  if (offset == 0) return nullptr;
  auto& node = arena::at<Node>(offset);
  node.address = address;
  push_front(section->newest, node.older, offset);
  push_front(bucket_of(address), node.next_in_bucket, offset);
  return &node;
}

// `change` is 1 or -1. A filter count that saturates stays saturated, which is slow but safe.
void count(std::uint64_t address, const SampledBlock& sample, int change) {
  std::uint8_t& filter = filter_count_of(address);
  std::uint8_t before = load(filter);
  while (before != UINT8_MAX &&
         !replace(filter, before, static_cast<std::uint8_t>(before + change))) {
  }
  auto& counters = counters_of(sample.site);
  const auto sign = static_cast<std::uint64_t>(change);
  add(counters[region::kLive], sign);
  add(counters[region::kLiveBytes], sign * sample.size);
  add(counters[region::kLiveRounding], sign * sample.rounding);
}

}  // namespace

bool is_live_block(const void* block) {
  const RegionGuard guard;
  return guard && node_of(address_of(block)) != nullptr;
}

void add_live_block(const RegionGuard& guard, const void* block, const SampledBlock& sample) {
  Node* node = claim_node(guard, address_of(block));
  if (node == nullptr) {
    add(guard.header().untracked_blocks, 1);  // its free would be missed: never show a false leak
    return;
  }
  node->sample = sample;
  count(address_of(block), sample, 1);
}

std::optional<SampledBlock> remove_live_block(const RegionGuard& /*guard*/, const void* block) {
  const std::uint64_t address = address_of(block);
  Node* found = node_of(address);
  if (found == nullptr) return std::nullopt;
  const SampledBlock sample = found->sample;
  store(found->address, 0);
  count(address, sample, -1);
  return sample;
}

}  // namespace profpack::probe
