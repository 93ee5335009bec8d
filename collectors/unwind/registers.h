#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace profpack::unwind {

// DWARF's numbers for the registers of x86-64: rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15,
// and the return address.
inline constexpr unsigned kFp = 6;
inline constexpr unsigned kSp = 7;
inline constexpr unsigned kPc = 16;
inline constexpr unsigned kRegisterCount = 17;

// One frame's registers, of which any but the stack pointer and program counter may be unknown.
class Registers {
 public:
  Registers(std::uint64_t pc, std::uint64_t sp) { reset(pc, sp); }

  // From all registers, in DWARF's order.
  explicit Registers(const std::array<std::uint64_t, kRegisterCount>& values)
      : values_(values), known_((1U << kRegisterCount) - 1) {}

  [[nodiscard]] std::uint64_t pc() const { return values_[kPc]; }
  [[nodiscard]] std::uint64_t sp() const { return values_[kSp]; }

  [[nodiscard]] std::optional<std::uint64_t> get(std::uint64_t number) const {
    if (number >= kRegisterCount || (known_ >> number & 1) == 0) return std::nullopt;
    return values_[number];
  }

  void set(unsigned number, std::uint64_t value) {
    values_[number] = value;
    known_ |= 1U << number;
  }

  // Forgets all the others.
  void reset(std::uint64_t pc, std::uint64_t sp) {
    known_ = 0;
    set(kPc, pc);
    set(kSp, sp);
  }

 private:
  std::array<std::uint64_t, kRegisterCount> values_{};
  std::uint32_t known_ = 0;
};

// Whether a call leaves the register as it found it: rbx, rbp and r12 to r15.
constexpr bool survives_call(unsigned number) {
  return number == 3 || number == kFp || (number >= 12 && number <= 15);
}

}  // namespace profpack::unwind
