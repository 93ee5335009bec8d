#include "collectors/code/stack_effect.h"

#include <algorithm>

#include "collectors/code/instruction.h"

namespace profpack {
namespace {

using enum StackEffect::Kind;
constexpr std::uint8_t kNone = StackEffect::kNone;

std::uint8_t number_of(ZydisRegister name) {
  static constexpr std::array kDwarfOrder{
      ZYDIS_REGISTER_RAX, ZYDIS_REGISTER_RDX, ZYDIS_REGISTER_RCX, ZYDIS_REGISTER_RBX,
      ZYDIS_REGISTER_RSI, ZYDIS_REGISTER_RDI, ZYDIS_REGISTER_RBP, ZYDIS_REGISTER_RSP,
      ZYDIS_REGISTER_R8,  ZYDIS_REGISTER_R9,  ZYDIS_REGISTER_R10, ZYDIS_REGISTER_R11,
      ZYDIS_REGISTER_R12, ZYDIS_REGISTER_R13, ZYDIS_REGISTER_R14, ZYDIS_REGISTER_R15};
  const auto* found = std::ranges::find(kDwarfOrder, name);
  return found == kDwarfOrder.end() ? kNone
                                    : static_cast<std::uint8_t>(found - kDwarfOrder.begin());
}

// kNone unless it is a whole general register.
std::uint8_t register_in(const ZydisDecodedOperand& operand) {
  return operand.type == ZYDIS_OPERAND_TYPE_REGISTER ? number_of(operand.reg.value) : kNone;
}

// kNone unless it is a register plus a constant.
std::uint8_t base_of(const ZydisDecodedOperand& operand) {
  const bool is_plain =
      operand.type == ZYDIS_OPERAND_TYPE_MEMORY && operand.mem.index == ZYDIS_REGISTER_NONE &&
      operand.mem.segment != ZYDIS_REGISTER_FS && operand.mem.segment != ZYDIS_REGISTER_GS;
  return is_plain ? number_of(operand.mem.base) : kNone;
}

std::uint16_t registers_written_by(const Decoded& decoded) {
  unsigned written = 0;
  for (const auto& operand : std::span{decoded.operands}.first(decoded.instruction.operand_count)) {
    if (operand.type != ZYDIS_OPERAND_TYPE_REGISTER ||
        (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) == 0) {
      continue;
    }
    const std::uint8_t number =
        number_of(ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand.reg.value));
    if (number != kNone) written |= 1U << number;
  }
  return static_cast<std::uint16_t>(written);
}

StackEffect transfer(StackEffect::Kind kind, const ZydisDecodedOperand& goal) {
  if (goal.type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
    return {.kind = kind, .is_direct = true, .value = goal.imm.value.s};
  }
  const bool is_import =
      goal.type == ZYDIS_OPERAND_TYPE_MEMORY && goal.mem.base == ZYDIS_REGISTER_RIP;
  return {kind == kJump && is_import ? kReturn : kind};
}

StackEffect move(const ZydisDecodedOperand& to, const ZydisDecodedOperand& from) {
  const std::uint8_t target = register_in(to);
  if (target != kNone && register_in(from) != kNone) return {kAdd, 0, target, register_in(from)};
  if (target != kNone && base_of(from) != kNone) {
    return {.kind = kLoad, .target = target, .base = base_of(from), .value = from.mem.disp.value};
  }
  if (base_of(to) == kNone || to.size != 64) return {kOther};
  return {
      .kind = kStore, .target = register_in(from), .base = base_of(to), .value = to.mem.disp.value};
}

StackEffect effect_of(const Decoded& decoded) {
  const ZydisDecodedOperand& first = decoded.operands[0];
  const ZydisDecodedOperand& second = decoded.operands[1];
  const std::uint8_t target = register_in(first);
  const auto by_constant = [&](StackEffect::Kind kind, int sign) -> StackEffect {
    if (target == kNone || second.type != ZYDIS_OPERAND_TYPE_IMMEDIATE) return {kOther};
    return {.kind = kind, .target = target, .base = target, .value = sign * second.imm.value.s};
  };
  const bool is_whole_word = decoded.instruction.operand_width == 64;
  switch (decoded.instruction.mnemonic) {
    case ZYDIS_MNEMONIC_MOV: return move(first, second);
    case ZYDIS_MNEMONIC_ADD: return by_constant(kAdd, 1);
    case ZYDIS_MNEMONIC_SUB: return by_constant(kAdd, -1);
    case ZYDIS_MNEMONIC_AND: return by_constant(kAnd, 1);
    case ZYDIS_MNEMONIC_LEA:
      if (target == kNone || base_of(second) == kNone) return {kOther};
      return {
          .kind = kAdd, .target = target, .base = base_of(second), .value = second.mem.disp.value};
    case ZYDIS_MNEMONIC_PUSH: return {is_whole_word ? kPush : kStop, 0, target};
    case ZYDIS_MNEMONIC_POP: return {is_whole_word ? kPop : kStop, 0, target};
    case ZYDIS_MNEMONIC_PUSHFQ: return {kPush};
    case ZYDIS_MNEMONIC_POPFQ: return {kPop};
    case ZYDIS_MNEMONIC_LEAVE: return {kLeave};
    case ZYDIS_MNEMONIC_CALL: return transfer(kCall, first);
    case ZYDIS_MNEMONIC_JMP: return transfer(kJump, first);
    case ZYDIS_MNEMONIC_RET:
      if (decoded.instruction.meta.branch_type == ZYDIS_BRANCH_TYPE_FAR) return {kStop};
      return {.kind = kReturn,
              .value = first.type == ZYDIS_OPERAND_TYPE_IMMEDIATE ? first.imm.value.s : 0};
    case ZYDIS_MNEMONIC_INT3:
    case ZYDIS_MNEMONIC_UD2:
    case ZYDIS_MNEMONIC_HLT: return {kStop};
    default:
      if (decoded.instruction.meta.category != ZYDIS_CATEGORY_COND_BR) return {kOther};
      return first.type == ZYDIS_OPERAND_TYPE_IMMEDIATE &&
                     decoded.instruction.operand_count_visible > 0
                 ? transfer(kBranch, first)
                 : StackEffect{kOther};
  }
}

}  // namespace

StackEffect StackEffect::of(std::span<const std::byte> code) {
  Decoded decoded{};
  if (!decode(code, decoded)) return {};
  StackEffect effect = effect_of(decoded);
  effect.length = decoded.instruction.length;
  if (effect.kind == kOther) effect.clobbers = registers_written_by(decoded);
  return effect;
}

}  // namespace profpack
