#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "collectors/unwind/eh_frame.h"
#include "collectors/unwind/registers.h"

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

// On aarch64 the code that a signal handler returns to has no unwind entry or, before Linux 5.8,
// one that skips the interrupted function. It is known by its two instructions, which `code` must
// hold. `address` is the first of them, or the byte before.
std::optional<Row> find_signal_return_row(const MemoryView& code, std::uint64_t address);

inline AddressRange signal_return_code(std::uint64_t address) {
  const std::uint64_t start = (address + 1) & ~std::uint64_t{3};
  return {start, start + 8};
}

// Whether to try find_signal_return_row before using this FDE.
inline bool may_be_signal_return(const std::optional<Fde>& fde) {
  return kIsAarch64 && (!fde || fde->is_signal_frame);
}

}  // namespace profpack::unwind
