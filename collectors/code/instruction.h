// One x86-64 instruction.
#pragma once

#include <Zydis/Zydis.h>

#include <array>
#include <cstddef>
#include <span>

namespace profpack {

struct Decoded {
  ZydisDecodedInstruction instruction;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands;
};

inline bool decode(std::span<const std::byte> code, Decoded& out) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  return ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code.data(), code.size(), &out.instruction,
                                             out.operands.data()));
}

}  // namespace profpack
