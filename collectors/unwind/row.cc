#include "collectors/unwind/row.h"

#include <utility>

namespace profpack::unwind {
namespace {

// DW_CFA_*. The first three keep an operand in their low six bits.
enum Opcode : std::uint8_t {
  kAdvance = 0x40,
  kOffset = 0x80,
  kRestore = 0xc0,
  kNop = 0x00,
  kAdvance1 = 0x02,
  kAdvance2 = 0x03,
  kAdvance4 = 0x04,
  kOffsetExtended = 0x05,
  kRestoreExtended = 0x06,
  kUndefined = 0x07,
  kSameValue = 0x08,
  kRegister = 0x09,
  kRememberState = 0x0a,
  kRestoreState = 0x0b,
  kDefCfa = 0x0c,
  kDefCfaRegister = 0x0d,
  kDefCfaOffset = 0x0e,
  kDefCfaExpression = 0x0f,
  kExpression = 0x10,
  kOffsetExtendedSigned = 0x11,
  kDefCfaSigned = 0x12,
  kDefCfaOffsetSigned = 0x13,
  kValueOffset = 0x14,
  kValueOffsetSigned = 0x15,
  kValueExpression = 0x16,
  kNegateReturnAddressState = 0x2d,
  kArgsSize = 0x2e,
};

class Interpreter {
 public:
  Interpreter(const MemoryView& tables, const Fde& fde)
      : tables_(tables), fde_(fde), in_(tables, 0), location_(fde.function.start) {}

  bool run_to(std::uint64_t pc) {
    row_.is_signal_frame = fde_.is_signal_frame;
    if (!run(fde_.common_instructions, pc)) return false;
    initial_ = row_.rules;
    if (!run(fde_.instructions, pc)) return false;
    if constexpr (kReturnAddress != kPc) return_by_link_register();
    return true;
  }

  [[nodiscard]] const Row& row() const { return row_; }

 private:
  using Kind = Rule::Kind;

  bool run(AddressRange instructions, std::uint64_t pc) {
    in_ = Cursor{tables_, instructions.start};
    in_.limit_to(instructions.end - instructions.start);
    while (in_.more() && location_ <= pc) execute(in_.fixed<std::uint8_t>());
    return in_.ok();
  }

  void execute(std::uint8_t opcode) {
    const std::uint8_t low_bits = opcode & 0x3f;
    switch (opcode >= kAdvance ? opcode - low_bits : opcode) {
      case kNop: break;
      // Needs no state: every return address is stripped of its signature, signed or not.
      case kNegateReturnAddressState:
        if (!kIsAarch64) in_.fail();
        break;
      case kArgsSize: in_.uleb(); break;
      case kAdvance: advance(low_bits); break;
      case kAdvance1: advance(in_.fixed<std::uint8_t>()); break;
      case kAdvance2: advance(in_.fixed<std::uint16_t>()); break;
      case kAdvance4: advance(in_.fixed<std::uint32_t>()); break;
      case kOffset: set(low_bits, {Kind::kAtCfaOffset, scaled(in_.uleb())}); break;
      case kRestore: restore(low_bits); break;
      case kRestoreExtended: restore(in_.uleb()); break;
      case kRememberState: remember_state(); break;
      case kRestoreState: restore_state(); break;
      case kDefCfaRegister: set_cfa_base(); break;
      case kDefCfaOffset: row_.cfa.operand = narrow(in_.uleb()); break;
      case kDefCfaOffsetSigned: row_.cfa.operand = scaled(in_.sleb()); break;
      case kDefCfaExpression: row_.cfa = {true, kSp, skip_expression()}; break;
      case kDefCfa:
      case kDefCfaSigned:
        set_cfa_base();
        row_.cfa.operand = opcode == kDefCfa ? narrow(in_.uleb()) : scaled(in_.sleb());
        break;
      default: {
        const std::uint64_t number = in_.uleb();
        set(number, read_rule(opcode));
      }
    }
  }

  Rule read_rule(std::uint8_t opcode) {
    switch (opcode) {
      case kUndefined: return {Kind::kUndefined};
      case kSameValue: return {Kind::kUnchanged};
      case kRegister: return {Kind::kInRegister, narrow(in_.uleb())};
      case kOffsetExtended: return {Kind::kAtCfaOffset, scaled(in_.uleb())};
      case kOffsetExtendedSigned: return {Kind::kAtCfaOffset, scaled(in_.sleb())};
      case kValueOffset: return {Kind::kIsCfaOffset, scaled(in_.uleb())};
      case kValueOffsetSigned: return {Kind::kIsCfaOffset, scaled(in_.sleb())};
      case kExpression: return {Kind::kAtExpression, skip_expression()};
      case kValueExpression: return {Kind::kIsExpression, skip_expression()};
      default: in_.fail(); return {};
    }
  }

  // The tables describe the link register as it was on entry: that is the caller's program counter.
  void return_by_link_register() {
    const Rule link = std::exchange(row_.rules[kReturnAddress], {Kind::kUndefined});
    row_.rules[kPc] =
        link.kind == Kind::kUnchanged ? Rule{Kind::kInRegister, kReturnAddress} : link;
  }

  void advance(std::uint64_t delta) { location_ += delta * fde_.code_alignment; }

  // Vector registers have rules too, which no stack walk needs.
  void set(std::uint64_t number, Rule rule) {
    if (number < kRegisterCount) row_.rules[number] = rule;
  }

  void restore(std::uint64_t number) {
    if (number < kRegisterCount) row_.rules[number] = initial_[number];
  }

  void set_cfa_base() {
    const std::uint64_t number = in_.uleb();
    if (number >= kRegisterCount) in_.fail();
    row_.cfa.is_expression = false;
    row_.cfa.base = static_cast<std::uint8_t>(number);
  }

  void remember_state() {
    if (remembered_count_ == remembered_.size()) {
      in_.fail();
    } else {
      remembered_[remembered_count_++] = row_;
    }
  }

  void restore_state() {
    if (remembered_count_ == 0) {
      in_.fail();
    } else {
      row_ = remembered_[--remembered_count_];
    }
  }

  std::int32_t skip_expression() {
    const std::int32_t place = narrow(in_.address() - tables_.start);
    const std::uint64_t size = in_.uleb();
    if (!tables_.holds(in_.address(), size)) in_.fail();
    in_.skip(size);
    return place;
  }

  std::int32_t scaled(std::uint64_t factor) { return narrow(factor * fde_.data_alignment); }

  std::int32_t narrow(std::uint64_t value) {
    const auto narrowed = static_cast<std::int32_t>(value);
    if (narrowed != static_cast<std::int64_t>(value)) in_.fail();
    return narrowed;
  }

  const MemoryView& tables_;
  const Fde& fde_;
  Cursor in_;
  std::uint64_t location_;
  Row row_;
  std::array<Rule, kRegisterCount> initial_;
  std::array<Row, 2> remembered_;  // compilers nest one deep, and this lives on the target's stack
  std::size_t remembered_count_ = 0;
};

}  // namespace

std::optional<Row> find_row(const MemoryView& tables, const Fde& fde, std::uint64_t pc) {
  Interpreter interpreter{tables, fde};
  if (!interpreter.run_to(pc)) return std::nullopt;
  return interpreter.row();
}

std::optional<Row> find_signal_return_row(const MemoryView& code, std::uint64_t address) {
  constexpr std::uint64_t kInstructions = 0xd4000001'd2801168;  // mov x8, #139; svc #0
  // The frame is a siginfo_t, then a ucontext_t whose registers are in DWARF's order.
  constexpr std::int32_t kFirstRegister = 128 + 184;
  if (!kIsAarch64 || code.read<std::uint64_t>(signal_return_code(address).start) != kInstructions) {
    return std::nullopt;
  }
  Row row{.is_signal_frame = true};
  std::int32_t offset = kFirstRegister;
  for (Rule& rule : row.rules) rule = {Rule::Kind::kAtCfaOffset, std::exchange(offset, offset + 8)};
  return row;
}

}  // namespace profpack::unwind
