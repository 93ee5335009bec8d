#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace profpack::unwind {

struct AddressRange {
  std::uint64_t start = 0;
  std::uint64_t end = 0;

  [[nodiscard]] std::uint64_t size() const { return end - start; }
  [[nodiscard]] bool contains(std::uint64_t address) const {
    return address >= start && address < end;
  }
};

// Bytes that stand for the addresses [start, end): live memory in the probe, a copy in the agent.
// The unwinder reads through nothing else, so wrong tables cannot make it fault.
struct MemoryView {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  const std::byte* data = nullptr;

  static MemoryView of(std::span<const std::byte> bytes, std::uint64_t start = 0) {
    return {start, start + bytes.size(), bytes.data()};
  }
  static MemoryView in_place(std::uint64_t start, std::uint64_t end) {
    return {start, end, reinterpret_cast<const std::byte*>(start)};
  }

  [[nodiscard]] bool holds(std::uint64_t address, std::uint64_t size = 1) const {
    return address >= start && address <= end && size <= end - address;
  }

  template <typename T>
  [[nodiscard]] std::optional<T> read(std::uint64_t address) const {
    if (!holds(address, sizeof(T))) return std::nullopt;
    T value;
    __builtin_memcpy(&value, data + (address - start), sizeof(T));
    return value;
  }

  // For the unwinder's inner loop, where an optional would not stay in a register.
  [[nodiscard]] std::uint64_t word_or_zero(std::uint64_t address) const {
    std::uint64_t word = 0;
    if (holds(address, sizeof word)) [[likely]] {
      __builtin_memcpy(&word, data + (address - start), sizeof word);
    }
    return word;
  }
};

// Reads DWARF's encodings in sequence. A read past the limit yields 0 and fails the cursor for
// good, so that a parser needs to check only once, at its end.
class Cursor {
 public:
  Cursor(const MemoryView& view, std::uint64_t address)
      : view_(&view), address_(address), limit_(view.end) {}

  [[nodiscard]] std::uint64_t address() const { return address_; }
  [[nodiscard]] bool ok() const { return ok_; }
  [[nodiscard]] bool more() const { return ok_ && address_ < limit_; }

  void fail() { ok_ = false; }
  void skip(std::uint64_t bytes) { address_ += bytes; }
  void limit_to(std::uint64_t bytes) {
    if (view_->holds(address_, bytes)) {
      limit_ = address_ + bytes;
    } else {
      fail();
    }
  }

  template <typename T>
  T fixed() {
    const auto value = view_->read<T>(address_);
    address_ += sizeof(T);
    if (!value || address_ > limit_) fail();
    return ok_ ? value.value_or(T{}) : T{};
  }

  std::uint64_t uleb() { return leb(false); }
  std::int64_t sleb() { return static_cast<std::int64_t>(leb(true)); }

 private:
  std::uint64_t leb(bool is_signed) {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64;) {
      const auto byte = fixed<std::uint8_t>();
      value |= std::uint64_t{byte & 0x7fU} << shift;
      shift += 7;
      if ((byte & 0x80) != 0) continue;
      const bool negative = is_signed && (byte & 0x40) != 0 && shift < 64;
      return negative ? value | (~std::uint64_t{0} << shift) : value;
    }
    fail();
    return 0;
  }

  const MemoryView* view_;
  std::uint64_t address_;
  std::uint64_t limit_;
  bool ok_ = true;
};

}  // namespace profpack::unwind
