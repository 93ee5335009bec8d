#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace profpack {

// Finds what covers an address, among ranges that may nest. Call `seal` after the last `add`.
template <typename T>
class RangeIndex {
 public:
  void add(std::uint64_t start, std::uint64_t end, T value) {
    // Linkers move discarded code to address 0, or to the top of the address space.
    if (start != 0 && start < end) entries_.push_back({start, end, end, std::move(value)});
  }

  void seal() {
    std::ranges::sort(entries_, {}, &Entry::start);
    std::uint64_t reach = 0;
    for (Entry& entry : entries_) entry.reach = reach = std::max(reach, entry.end);
  }

  [[nodiscard]] bool empty() const { return entries_.empty(); }

  // Of the covering ranges that start last, the best by `is_better`; or null.
  template <typename Order>
  const T* find(std::uint64_t address, Order is_better) const {
    const Entry* best = nullptr;
    for (auto at = std::ranges::upper_bound(entries_, address, {}, &Entry::start);
         at != entries_.begin();) {
      const Entry& entry = *--at;
      if (entry.reach <= address || (best != nullptr && entry.start != best->start)) break;
      if (address < entry.end && (best == nullptr || !is_better(best->value, entry.value))) {
        best = &entry;
      }
    }
    return best != nullptr ? &best->value : nullptr;
  }

  [[nodiscard]] const T* find(std::uint64_t address) const {
    return find(address, [](const T&, const T&) { return false; });
  }

 private:
  struct Entry {
    std::uint64_t start;
    std::uint64_t end;
    std::uint64_t reach;  // the highest end up to here, which bounds the search backwards
    T value;
  };
  std::vector<Entry> entries_;
};

}  // namespace profpack
