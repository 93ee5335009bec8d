#include "collectors/unwind/step.h"

#include "collectors/unwind/expression.h"

namespace profpack::unwind {
namespace {

using Kind = Rule::Kind;
using Value = std::optional<std::uint64_t>;

struct Frame {
  const MemoryView& tables;
  const MemoryView& stack;
  const Registers& registers;

  [[nodiscard]] Value expression(std::int32_t place, Value cfa) const {
    return evaluate(Cursor{tables, tables.start + place}, registers, stack, cfa);
  }

  [[nodiscard]] Value cfa(const CfaRule& rule) const {
    if (rule.is_expression) return expression(rule.operand, std::nullopt);
    const Value base = registers.get(rule.base);
    return base ? Value{*base + rule.operand} : std::nullopt;
  }

  [[nodiscard]] Value saved_at(Value address, unsigned number) const {
    if (!address) return std::nullopt;
    if (const Value saved = stack.read<std::uint64_t>(*address)) return saved;
    // Compilers leave a rule in force after the epilogue has popped its register. The slot is
    // then below the stack pointer, outside a copied stack, and the register has the value.
    return *address < registers.sp() ? unchanged(number) : std::nullopt;
  }

  [[nodiscard]] Value unchanged(unsigned number) const {
    return survives_call(number) ? registers.get(number) : std::nullopt;
  }

  [[nodiscard]] Value callers_value(unsigned number, Rule rule, std::uint64_t cfa) const {
    switch (rule.kind) {
      case Kind::kUnchanged: return unchanged(number);
      case Kind::kUndefined: return std::nullopt;
      case Kind::kAtCfaOffset: return saved_at(cfa + rule.operand, number);
      case Kind::kIsCfaOffset: return cfa + rule.operand;
      case Kind::kInRegister: return registers.get(rule.operand);
      case Kind::kAtExpression: return saved_at(expression(rule.operand, cfa), number);
      case Kind::kIsExpression: return expression(rule.operand, cfa);
    }
    return std::nullopt;
  }
};

}  // namespace

Step step(const Row& row, const MemoryView& tables, const MemoryView& stack, Registers& registers) {
  if (row.is_outermost()) return Step::kOutermost;
  const Frame frame{tables, stack, registers};
  const Value cfa = frame.cfa(row.cfa);
  if (!cfa) return Step::kFailed;
  const Value pc = frame.callers_value(kPc, row.rules[kPc], *cfa);
  if (!pc) return Step::kFailed;

  Registers caller{without_signature(*pc), *cfa};
  for (unsigned number = 0; number < kPc; ++number) {
    const Value value = frame.callers_value(number, row.rules[number], *cfa);
    if (value) caller.set(number, *value);
  }
  // A signal frame may lead to another stack, and vfork or a leaf may hold its return address in a
  // register. Any other step must raise the stack pointer, or the walk could loop for ever.
  const bool climbs = caller.sp() > registers.sp();
  const bool frameless = caller.sp() == registers.sp() && caller.pc() != registers.pc() &&
                         row.rules[kPc].kind == Kind::kInRegister;
  if (!climbs && !frameless && !row.is_signal_frame) return Step::kFailed;
  registers = caller;
  return row.is_signal_frame ? Step::kToInterrupted : Step::kToCaller;
}

std::optional<SimpleRow> SimpleRow::from(const Row& row) {
  if (row.is_outermost()) return SimpleRow{.is_outermost = true};
  const Rule pc = row.rules[kPc];
  const Rule fp = row.rules[kFp];
  const auto fp_offset = static_cast<std::int16_t>(fp.operand);
  const bool plain_cfa = !row.cfa.is_expression && (row.cfa.base == kSp || row.cfa.base == kFp) &&
                         row.rules[kSp].kind == Kind::kUnchanged;
  const bool plain_pc =
      pc.kind == Kind::kAtCfaOffset &&
      (kIsAarch64 ? pc.operand < 0 && pc.operand >= -kFarthestPc : pc.operand == -8);
  const bool plain_fp = fp.kind == Kind::kUnchanged ||
                        (fp.kind == Kind::kAtCfaOffset && fp_offset == fp.operand && fp_offset < 0);
  if (!plain_cfa || !plain_pc || !plain_fp || row.is_signal_frame) return std::nullopt;
  return SimpleRow{row.cfa.operand, fp_offset,
                   static_cast<std::uint16_t>(-pc.operand & kFarthestPc), row.cfa.base == kFp,
                   false};
}

}  // namespace profpack::unwind
