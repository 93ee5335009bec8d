#include "collectors/in_target/probe/sites.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "collectors/in_target/probe/symbol_lookup.h"

namespace profpack::probe {
namespace {

using region::Frame;
using region::Offset;
using region::Site;

Frame* frames_of(Site& site) { return reinterpret_cast<Frame*>(&site + 1); }

// A cheap hash for lookups. The stored one takes three times as long, so only new sites compute it.
Offset& bucket_for(const region::SiteKey& key, std::span<const Frame> frames) {
  std::uint64_t sum = 0;
  // With a smaller rotation, recursive stacks with nearby call sites would collide.
  int turn = 0;
  for (const Frame frame : frames) sum += std::rotl(frame.bits, turn += 7);
  return slot_for(process.site_buckets, scatter(region::hash_of(key, {}) + sum));
}

Offset find_or_add(const RegionGuard& guard, const region::SiteKey& key,
                   std::span<const Frame> frames) {
  Offset& bucket = bucket_for(key, frames);
  for (Offset offset = load(bucket); offset != 0;) {
    auto& site = arena::at<Site>(offset);
    if (site.key == key &&
        (frames.empty() || std::memcmp(frames.data(), frames_of(site), frames.size_bytes()) == 0)) {
      return offset;
    }
    offset = site.next_in_bucket;
  }

  const auto bytes = static_cast<std::uint32_t>(sizeof(Site) + frames.size_bytes());
  Offset offset = arena::allocate(guard, bytes);
  if (offset == 0 && frames.empty()) offset = arena::allocate_from_reserve(bytes);
  if (offset == 0) return 0;
  auto& site = arena::at<Site>(offset);
  site.hash = region::hash_of(key, frames);
  site.key = key;
  std::ranges::copy(frames, frames_of(site));
  push_front(guard.header().newest_site, site.older, offset);
  push_front(bucket, site.next_in_bucket, offset);
  return offset;
}

}  // namespace

Offset site_of_caller(const RegionGuard& guard, region::SiteKey key) {
  FrameBuffer buffer;
  Backtrace trace = trace_caller(guard, buffer);
  while (key.kind == region::SiteKind::kHeap && trace.frames.size() > 1 &&
         is_in_unhooked_wrapper(trace.frames.front().address())) {
    trace.frames = trace.frames.subspan(1);
  }
  return site_of(guard, key, trace);
}

Offset site_of(const RegionGuard& guard, region::SiteKey key, const Backtrace& trace) {
  key.end = trace.end;
  key.depth = static_cast<std::uint16_t>(trace.frames.size());
  if (const Offset site = find_or_add(guard, key, trace.frames)) return site;
  key.end = region::StackEnd::kLost;
  key.depth = 0;
  return frameless_site(guard, key);
}

Offset frameless_site(const RegionGuard& guard, const region::SiteKey& key) {
  return find_or_add(guard, key, {});
}

}  // namespace profpack::probe
