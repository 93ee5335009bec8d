#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <utility>
#include <vector>

namespace profpack {

// A vector whose copies share its items, also between threads. The items never change: each edit
// makes new ones, so build a long list in a std::vector first.
template <typename T>
class SharedVector {
 public:
  using Vector = std::vector<T>;
  using value_type = T;
  using const_iterator = Vector::const_iterator;

  SharedVector() = default;
  explicit SharedVector(std::shared_ptr<const Vector> items) : items_(std::move(items)) {}
  SharedVector(Vector items)
      : items_(items.empty() ? nullptr : std::make_shared<const Vector>(std::move(items))) {}
  SharedVector(std::initializer_list<T> items) : SharedVector(Vector(items)) {}
  template <std::input_iterator Iterator>
  SharedVector(Iterator first, Iterator last) : SharedVector(Vector(first, last)) {}

  // Like an iterator, it is valid until the next edit.
  operator const Vector&() const { return items(); }

  [[nodiscard]] const_iterator begin() const { return items().begin(); }
  [[nodiscard]] const_iterator end() const { return items().end(); }
  [[nodiscard]] auto rbegin() const { return items().rbegin(); }
  [[nodiscard]] auto rend() const { return items().rend(); }
  [[nodiscard]] const T* data() const { return items().data(); }
  [[nodiscard]] std::size_t size() const { return items().size(); }
  [[nodiscard]] std::size_t capacity() const { return items().capacity(); }
  [[nodiscard]] bool empty() const { return items().empty(); }
  [[nodiscard]] const T& front() const { return items().front(); }
  [[nodiscard]] const T& back() const { return items().back(); }
  const T& operator[](std::size_t index) const { return items()[index]; }

  void clear() { items_.reset(); }
  void push_back(const T& item) { insert(end(), item); }
  void insert(const_iterator place, const T& item) { insert(place, &item, &item + 1); }
  void insert(const_iterator place, std::initializer_list<T> added) {
    insert(place, added.begin(), added.end());
  }
  template <std::forward_iterator Iterator>
  void insert(const_iterator place, Iterator first, Iterator last) {
    if (first != last) replace(place, place, first, last);
  }
  void erase(const_iterator first, const_iterator last) {
    if (first != last) replace(first, last, end(), end());
  }
  void erase_if(const auto& is_unwanted) {
    if (std::ranges::none_of(items(), is_unwanted)) return;
    Vector kept = items();
    std::erase_if(kept, is_unwanted);
    *this = std::move(kept);
  }

  bool operator==(const SharedVector& other) const {
    return items_ == other.items_ || items() == other.items();
  }
  std::strong_ordering operator<=>(const SharedVector& other) const {
    return items_ == other.items_ ? std::strong_ordering::equal : items() <=> other.items();
  }

 private:
  [[nodiscard]] const Vector& items() const { return items_ ? *items_ : kNone; }

  void replace(const_iterator from, const_iterator to, auto first, auto last) {
    Vector edited;
    edited.reserve(size() - (to - from) + std::distance(first, last));
    std::copy(begin(), from, std::back_inserter(edited));
    std::copy(first, last, std::back_inserter(edited));
    std::copy(to, end(), std::back_inserter(edited));
    *this = std::move(edited);
  }

  static inline const Vector kNone{};
  std::shared_ptr<const Vector> items_;
};

}  // namespace profpack
