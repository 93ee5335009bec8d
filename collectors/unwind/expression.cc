#include "collectors/unwind/expression.h"

#include <array>

namespace profpack::unwind {
namespace {

// DW_OP_*
enum Operator : std::uint8_t {
  kDeref = 0x06,
  kConst1u = 0x08,
  kConst1s = 0x09,
  kConst2u = 0x0a,
  kConst2s = 0x0b,
  kConst4u = 0x0c,
  kConst4s = 0x0d,
  kConstU = 0x10,
  kConstS = 0x11,
  kDrop = 0x13,
  kAnd = 0x1a,
  kMinus = 0x1c,
  kMul = 0x1e,
  kPlus = 0x22,
  kPlusConst = 0x23,
  kShl = 0x24,
  kGe = 0x2a,
  kLiteral0 = 0x30,
  kLiteral31 = 0x4f,
  kBaseRegister0 = 0x70,
  kBaseRegister31 = 0x8f,
};

using Value = std::optional<std::uint64_t>;

constexpr std::uint64_t kMaxBytes = 64;  // real ones take under twenty

Value combine(std::uint8_t op, std::uint64_t left, std::uint64_t right) {
  switch (op) {
    case kAnd: return left & right;
    case kMinus: return left - right;
    case kMul: return left * right;
    case kPlus: return left + right;
    case kShl: return right < 64 ? left << right : 0;
    case kGe: return static_cast<std::int64_t>(left) >= static_cast<std::int64_t>(right) ? 1 : 0;
    default: return std::nullopt;
  }
}

class Machine {
 public:
  Machine(Cursor in, const Registers& registers, const MemoryView& stack)
      : in_(in), registers_(registers), stack_(stack) {}

  Value run(Value initial) {
    if (initial) push(initial);
    const std::uint64_t size = in_.uleb();
    if (size > kMaxBytes) return std::nullopt;
    in_.limit_to(size);
    while (in_.more()) {
      const auto op = in_.fixed<std::uint8_t>();
      if (op == kDrop) {
        pop();
      } else {
        push(result_of(op));
      }
    }
    const std::uint64_t result = pop();
    return in_.ok() ? Value{result} : std::nullopt;
  }

 private:
  Value result_of(std::uint8_t op) {
    if (op >= kLiteral0 && op <= kLiteral31) return op - kLiteral0;
    if (op >= kBaseRegister0 && op <= kBaseRegister31) {
      const Value base = registers_.get(op - kBaseRegister0);
      return base ? Value{*base + in_.sleb()} : std::nullopt;
    }
    switch (op) {
      case kDeref: return stack_.read<std::uint64_t>(pop());
      case kConst1u: return in_.fixed<std::uint8_t>();
      case kConst1s: return in_.fixed<std::int8_t>();
      case kConst2u: return in_.fixed<std::uint16_t>();
      case kConst2s: return in_.fixed<std::int16_t>();
      case kConst4u: return in_.fixed<std::uint32_t>();
      case kConst4s: return in_.fixed<std::int32_t>();
      case kConstU: return in_.uleb();
      case kConstS: return in_.sleb();
      case kPlusConst: return pop() + in_.uleb();
      default: {
        const std::uint64_t right = pop();
        return combine(op, pop(), right);
      }
    }
  }

  void push(Value value) {
    if (value && size_ < values_.size()) {
      values_[size_++] = *value;
    } else {
      in_.fail();
    }
  }

  std::uint64_t pop() {
    if (size_ > 0) return values_[--size_];
    in_.fail();
    return 0;
  }

  Cursor in_;
  const Registers& registers_;
  const MemoryView& stack_;
  std::array<std::uint64_t, 8> values_{};
  std::size_t size_ = 0;
};

}  // namespace

Value evaluate(Cursor in, const Registers& registers, const MemoryView& stack, Value cfa) {
  return Machine{in, registers, stack}.run(cfa);
}

}  // namespace profpack::unwind
