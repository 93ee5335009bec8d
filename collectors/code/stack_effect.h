#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace profpack {

// One x86-64 instruction, as far as it moves the stack pointer, saved registers or the program
// counter. Registers have DWARF's numbers.
struct StackEffect {
  enum class Kind : std::uint8_t {
    kStop,   // it cannot be followed: a trap, or no instruction
    kOther,  // it only spoils `clobbers`
    kAdd,    // target = base + value
    kAnd,    // target &= value
    kLoad,   // target = *(base + value)
    kStore,  // *(base + value) = target
    kPush,   // of target
    kPop,    // into target
    kLeave,
    kCall,  // `value` is the distance from its end for these three, if `is_direct`
    kJump,
    kBranch,
    kReturn,  // and takes `value` more bytes off the stack. Also a jump to an import
  };
  static constexpr std::uint8_t kNone = 0xff;

  static StackEffect of(std::span<const std::byte> code);

  Kind kind = Kind::kStop;
  std::uint8_t length = 0;
  std::uint8_t target = kNone;
  std::uint8_t base = kNone;
  std::uint16_t clobbers = 0;
  bool is_direct = false;
  std::int64_t value = 0;
};

}  // namespace profpack
