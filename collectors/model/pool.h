#pragma once

#include <cstddef>
#include <memory>
#include <set>

namespace profpack {

// Keeps one copy of each value for as long as anyone holds it, and counts their bytes.
template <typename T, std::size_t (*kBytesBehind)(const T&)>
class Pool {
 public:
  std::shared_ptr<const T> get(T value) {
    if (const auto known = items_.find(&value); known != items_.end()) return *known;
    bytes_ += bytes_of(value);
    return *items_.insert(std::make_shared<const T>(std::move(value))).first;
  }

  // Drops the values that nobody holds.
  void sweep() {
    std::erase_if(items_, [&](const auto& item) {
      const bool is_unused = item.use_count() == 1;  // read once: others let go with no lock
      if (is_unused) bytes_ -= bytes_of(*item);
      return is_unused;
    });
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  struct ByValue {
    using is_transparent = void;
    bool operator()(const auto& left, const auto& right) const { return *left < *right; }
  };

  static std::size_t bytes_of(const T& value) {
    constexpr std::size_t kNodeBytes = 96;  // of the set and the shared count, with malloc's own
    return kNodeBytes + sizeof value + kBytesBehind(value);
  }

  std::set<std::shared_ptr<const T>, ByValue> items_;
  std::size_t bytes_ = 0;
};

}  // namespace profpack
