#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "eh_frame.h"
#include "registers.h"

namespace profpack::unwind {

// Where the caller's value of one register is. The CFA is the caller's stack pointer.
struct Rule {
  enum class Kind : std::uint8_t {
    kUnchanged,
    kUndefined,
    kAtCfaOffset,
    kIsCfaOffset,
    kInRegister,
    kAtExpression,
    kIsExpression,
  };
  Kind kind = Kind::kUnchanged;
  std::int32_t operand = 0;  // an offset, a register, or an expression's place in the tables
};

struct CfaRule {
  bool is_expression = false;
  std::uint8_t base = kSp;
  std::int32_t operand = 0;  // the offset from `base`, or the expression's place in the tables
};

// How to get from one instruction's frame to its caller's.
struct Row {
  CfaRule cfa;
  std::array<Rule, kRegisterCount> rules;
  bool is_signal_frame = false;

  [[nodiscard]] bool is_outermost() const { return rules[kPc].kind == Rule::Kind::kUndefined; }
  [[nodiscard]] bool needs_frame_pointer() const { return !cfa.is_expression && cfa.base == kFp; }
};

// Runs the FDE's instructions up to `pc`. Empty if they are damaged or unknown.
std::optional<Row> find_row(const MemoryView& tables, const Fde& fde, std::uint64_t pc);

}  // namespace profpack::unwind
