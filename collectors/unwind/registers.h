#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "collectors/unwind/architecture.h"

namespace profpack::unwind {

// One frame's registers, of which any but the stack pointer and program counter may be unknown.
class Registers {
 public:
  Registers(std::uint64_t pc, std::uint64_t sp) { reset(pc, sp); }

  // From all registers, in DWARF's order.
  explicit Registers(const std::array<std::uint64_t, kRegisterCount>& values)
      : values_(values), known_((std::uint64_t{1} << kRegisterCount) - 1) {}

  [[nodiscard]] std::uint64_t pc() const { return values_[kPc]; }
  [[nodiscard]] std::uint64_t sp() const { return values_[kSp]; }

  [[nodiscard]] std::optional<std::uint64_t> get(std::uint64_t number) const {
    if (number >= kRegisterCount || (known_ >> number & 1) == 0) return std::nullopt;
    return values_[number];
  }

  void set(unsigned number, std::uint64_t value) {
    values_[number] = value;
    known_ |= std::uint64_t{1} << number;
  }

  // Tells whether a loop changes anything, so it leaves out the program counter. Never 0.
  [[nodiscard]] std::uint8_t hash() const {
    std::uint64_t hash = 0;
    for (unsigned number = 0; number < kRegisterCount; ++number) {
      if (number != kPc)
        hash = (hash ^ (hash >> 32) ^ get(number).value_or(0)) * 0x9e3779b97f4a7c15;
    }
    return static_cast<std::uint8_t>(1 + (hash >> 32) % 255);
  }

  // Marks all other registers as unknown.
  void reset(std::uint64_t pc, std::uint64_t sp) {
    known_ = 0;
    set(kPc, pc);
    set(kSp, sp);
  }

 private:
  std::array<std::uint64_t, kRegisterCount> values_{};
  std::uint64_t known_ = 0;
};

}  // namespace profpack::unwind
