#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "probe_region.h"

namespace profpack {

// Reads the entries that a probe adds to one of its rings from now on. It takes nothing away, so
// any number of agents may read the same ring.
template <typename Entry>
class ProbeRing {
 public:
  explicit ProbeRing(std::shared_ptr<const ProbeRegion> region) : region_(std::move(region)) {
    next_ = state().count;
  }

  std::vector<Entry> drain() {
    const region::Ring ring = state();
    if (ring.count - next_ > Entry::kSlots) {
      lost_ += ring.count - Entry::kSlots - next_;
      next_ = ring.count - Entry::kSlots;
    }
    std::vector<Entry> entries;
    for (; next_ != ring.count; ++next_) {
      const auto entry =
          region_->template read<Entry>(ring.slots + next_ % Entry::kSlots * sizeof(Entry));
      if (entry && entry->hash == hash_of(*entry, next_)) {
        entries.push_back(*entry);
      } else if (std::exchange(awaited_, next_) != next_) {
        break;  // it is still being written: give it until the next round
      } else {
        ++lost_;
      }
    }
    return entries;
  }

  // Since the last call.
  std::uint64_t take_lost() { return std::exchange(lost_, 0); }

 private:
  // A region that was read through the memory of a process that has ended yields nothing more.
  [[nodiscard]] region::Ring state() const {
    return region_->template read<region::Ring>(region::ring_offset<Entry>())
        .value_or(region::Ring{.count = next_});
  }

  std::shared_ptr<const ProbeRegion> region_;
  std::uint64_t next_ = 0;
  std::uint64_t awaited_ = ~std::uint64_t{0};
  std::uint64_t lost_ = 0;
};

}  // namespace profpack
