#include "collectors/code/loop_code.h"

#include <algorithm>
#include <cstring>

#include "collectors/code/instruction.h"
#include "collectors/unwind/architecture.h"

namespace profpack {
namespace {

constexpr std::uint64_t kLongestLoop = 256;

bool changes_hidden_state(const Decoded& decoded) {
  const ZydisDecodedOperand& goal = decoded.operands[0];
  if (decoded.instruction.operand_count == 0 ||
      (goal.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) == 0) {
    return false;
  }
  if (goal.type == ZYDIS_OPERAND_TYPE_MEMORY) {
    return decoded.instruction.meta.category == ZYDIS_CATEGORY_BINARY ||
           decoded.instruction.mnemonic == ZYDIS_MNEMONIC_XADD;
  }
  const ZydisRegisterClass kind = ZydisRegisterGetClass(goal.reg.value);
  return goal.type == ZYDIS_OPERAND_TYPE_REGISTER && kind >= ZYDIS_REGCLASS_X87 &&
         kind <= ZYDIS_REGCLASS_ZMM && decoded.instruction.meta.category != ZYDIS_CATEGORY_DATAXFER;
}

// Reads on from `start` to a branch back to `address` or before it, and gives that branch's goal.
std::optional<std::uint64_t> scan(const Image& image, std::uint64_t start, std::uint64_t address,
                                  LoopCode& loop) {
  const std::vector<std::byte> code = image.read({start, address + kLongestLoop});
  Decoded decoded{};
  for (std::size_t offset = 0; decode(std::span{code}.subspan(offset), decoded);) {
    offset += decoded.instruction.length;
    loop.pauses |= decoded.instruction.mnemonic == ZYDIS_MNEMONIC_PAUSE;
    loop.has_hidden_state |= changes_hidden_state(decoded);
    if (start + offset <= address) continue;
    const auto category = decoded.instruction.meta.category;
    const bool jumps = category == ZYDIS_CATEGORY_UNCOND_BR;
    if ((jumps || category == ZYDIS_CATEGORY_COND_BR) &&
        decoded.operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
      const std::uint64_t goal = start + offset + decoded.operands[0].imm.value.s;
      if (address - goal <= kLongestLoop) return goal;
    }
    if (jumps || category == ZYDIS_CATEGORY_RET) break;
  }
  return std::nullopt;
}

// Instructions have one size, so the neighbours on both sides stand for the loop.
LoopCode aarch64_code_at(const Image& image, std::uint64_t address) {
  constexpr std::uint64_t kReach = 16;
  const std::vector<std::byte> code = image.read({address - kReach, address + kReach});
  LoopCode loop;
  for (std::size_t offset = 0; offset + 4 <= code.size(); offset += 4) {
    std::uint32_t word = 0;
    std::memcpy(&word, &code[offset], sizeof word);
    loop.pauses |= word == 0xd503203f || word == 0xd503205f;  // YIELD, WFE
    loop.has_hidden_state |= (word >> 25 & 7) == 7;           // floating point and SIMD
  }
  return loop;
}

}  // namespace

LoopCode loop_code_at(const Image& image, std::uint64_t address) {
  if (unwind::kIsAarch64) return aarch64_code_at(image, address);
  LoopCode loop;
  if (const auto top = scan(image, address, address, loop)) scan(image, *top, address, loop);
  return loop;
}

}  // namespace profpack
