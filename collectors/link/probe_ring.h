#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "collectors/link/probe_region.h"

namespace profpack {

// Reads the entries that a probe adds to one of its rings from now on. Reading removes nothing, so
// several agents can share a ring. Against forgery, a token bucket limits the entries and their CPU
// time to what the machine's cores could have produced; the excess counts as lost.
template <typename Entry>
class ProbeRing {
 public:
  explicit ProbeRing(std::shared_ptr<const ProbeRegion> region) : region_(std::move(region)) {
    next_ = state().count;
  }

  std::vector<Entry> drain() {
    const region::Ring ring = state();
    earn_credit();
    if (ring.count - next_ > Entry::kSlots) {
      const std::uint64_t overwritten = ring.count - Entry::kSlots - next_;
      if (overwritten > credit_ns_ / kLeastCostNs) {
        next_ = ring.count;
        ++lost_;
        return {};
      }
      credit_ns_ -= overwritten * kLeastCostNs;
      lost_ += overwritten;
      next_ = ring.count - Entry::kSlots;
    }
    std::vector<Entry> entries;
    for (; next_ != ring.count; ++next_) {
      const auto entry =
          region_->template read<Entry>(ring.slots + next_ % Entry::kSlots * sizeof(Entry));
      if (entry && entry->hash == hash_of(*entry, next_)) {
        if (pay_for(*entry)) {
          entries.push_back(*entry);
        } else {
          ++lost_;
        }
      } else if (std::exchange(incomplete_, next_) != next_) {
        break;  // it is still being written: give it until the next round
      } else {
        ++lost_;
      }
    }
    return entries;
  }

  // The number of entries lost since the last call.
  std::uint64_t take_lost() { return std::exchange(lost_, 0); }

 private:
  static constexpr bool kHasCpuTime = std::is_same_v<Entry, region::CpuSample>;
  // The least CPU time behind one entry: a kernel tick for a sample, a system call for a wait.
  static constexpr std::uint64_t kLeastCostNs = kHasCpuTime ? 500'000 : 100;

  void earn_credit() {
    static const long cores = sysconf(_SC_NPROCESSORS_CONF);
    const auto now = Clock::now();
    credit_ns_ += 2 * cores * (now - std::exchange(credited_at_, now)).count();
  }

  bool pay_for(const Entry& entry) {
    std::uint64_t cost_ns = kLeastCostNs;
    if constexpr (kHasCpuTime) cost_ns = std::max(cost_ns, entry.cpu_ns);
    if (cost_ns > credit_ns_) return false;
    credit_ns_ -= cost_ns;
    return true;
  }

  // If the region can no longer be read, as after the process's end, there are no new entries.
  [[nodiscard]] region::Ring state() const {
    return region_->template read<region::Ring>(region::ring_offset<Entry>())
        .value_or(region::Ring{.count = next_});
  }

  std::shared_ptr<const ProbeRegion> region_;
  std::uint64_t next_ = 0;
  std::uint64_t incomplete_ = ~std::uint64_t{0};
  std::uint64_t lost_ = 0;
  std::uint64_t credit_ns_ = 30'000'000'000;  // allows for bursts at a one-second period
  Clock::time_point credited_at_ = Clock::now();
};

}  // namespace profpack
