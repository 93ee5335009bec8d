#include "collectors/threads/lock_code.h"

#include <Zydis/Zydis.h>

#include <array>

#include "collectors/base/text.h"
#include "collectors/code/image.h"
#include "collectors/unwind/architecture.h"

namespace profpack {
namespace {

constexpr std::size_t kLongestLibcWait = 128;
constexpr std::size_t kLongestRustWait = 768;
constexpr std::uint64_t kRustWriteLocked = (1 << 30) - 1;

struct Traits {
  bool spins = false;
  bool swaps = false;
  bool compares_and_swaps = false;
  bool enters_kernel = false;
  bool knows_write_locked = false;
};

Traits traits_of(std::span<const std::byte> code) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  ZydisDecodedInstruction instruction;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands;
  Traits traits;
  for (; ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code.data(), code.size(), &instruction,
                                             operands.data()));
       code = code.subspan(instruction.length)) {
    const ZydisMnemonic mnemonic = instruction.mnemonic;
    traits.spins |= mnemonic == ZYDIS_MNEMONIC_PAUSE;
    traits.swaps |=
        mnemonic == ZYDIS_MNEMONIC_XCHG && operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY;
    traits.compares_and_swaps |= mnemonic == ZYDIS_MNEMONIC_CMPXCHG;
    traits.enters_kernel |= mnemonic == ZYDIS_MNEMONIC_SYSCALL;
    traits.knows_write_locked |= instruction.raw.imm[0].value.u == kRustWriteLocked;
  }
  return traits;
}

}  // namespace

// A mutex's waiter swaps in "contended" before it sleeps, and Rust's spins first. Its conditions,
// parkers and Once neither spin nor swap.
LockCode lock_code_of(std::span<const std::byte> function) {
  if (function.size() > kLongestRustWait) return LockCode::kOther;
  const Traits traits = traits_of(function);
  if (traits.swaps && traits.enters_kernel && function.size() <= kLongestLibcWait) {
    return LockCode::kLibcLock;
  }
  if (!traits.spins || !traits.compares_and_swaps) return LockCode::kOther;
  if (traits.knows_write_locked) return LockCode::kRustRwLock;
  return traits.swaps ? LockCode::kRustMutex : LockCode::kOther;
}

LockCode lock_code_at(const Frame& frame) {
  const unwind::AddressRange function = function_around(frame);
  if (unwind::kIsAarch64 || function.size() == 0) return LockCode::kUnknown;
  if (function.size() > kLongestRustWait) return LockCode::kOther;
  const Module& module = *frame.module;
  return lock_code_of(
      module.image->read({function.start - module.bias, function.end - module.bias}));
}

bool is_in_lock_library(const Frame& frame) {
  const std::string_view file = file_name_of(frame.module->path);
  return frame.is_in_probe() || file.starts_with("libc.so") || file.starts_with("libc-") ||
         file.starts_with("libpthread") || file.starts_with("libabsl");
}

unwind::AddressRange function_around(const Frame& frame) {
  const Module& module = *frame.module;
  const auto fde =
      module.image ? module.image->find_fde(frame.address - module.bias) : std::nullopt;
  if (!fde) return {};
  return {fde->function.start + module.bias, fde->function.end + module.bias};
}

}  // namespace profpack
