// This folder is the .eh_frame unwinder that probe and agent share: find_fde finds a function's
// entry, find_row the rules at one address, and `step` applies them. Nothing allocates or locks.
#pragma once

#include <cstdint>
#include <optional>

#include "collectors/unwind/memory_view.h"
#include "collectors/unwind/registers.h"
#include "collectors/unwind/row.h"

namespace profpack::unwind {

enum class Step : std::uint8_t {
  kToCaller,       // the program counter is now a return address
  kToInterrupted,  // out of a signal frame: the program counter is exact
  kOutermost,      // this was the thread's first frame
  kFailed,
};

// Replaces `registers` with the caller's. Signal-safe, like the whole unwinder.
Step step(const Row& row, const MemoryView& tables, const MemoryView& stack, Registers& registers);

// A compact form that fits nearly every row, in one word so that a cache can hold it without locks.
// A step by it keeps only the stack pointer, frame pointer and program counter.
struct SimpleRow {
  std::int32_t cfa_offset;
  std::int16_t saved_fp_offset;  // from the CFA; 0 if the frame pointer is unchanged
  std::uint16_t pc_below_cfa : 14;
  bool cfa_from_fp : 1;
  bool is_outermost : 1;

  static constexpr std::int32_t kFarthestPc = (1 << 14) - 1;

  static std::optional<SimpleRow> from(const Row& row);
};

struct SimpleFrame {
  explicit SimpleFrame(const Registers& registers)
      : pc(registers.pc()), sp(registers.sp()), fp(registers.get(kFp).value_or(0)) {}

  void store_in(Registers& registers) const {
    registers.reset(pc, sp);
    if (fp != 0) registers.set(kFp, fp);
  }

  std::uint64_t pc;
  std::uint64_t sp;
  std::uint64_t fp;  // 0 if unknown
};

// Changes `frame` only if it returns kToCaller.
[[gnu::always_inline]] inline Step step(SimpleRow row, const MemoryView& stack,
                                        SimpleFrame& frame) {
  if (row.is_outermost) return Step::kOutermost;
  std::uint64_t base = frame.sp;
  if (row.cfa_from_fp) [[unlikely]] {
    if (frame.fp == 0) return Step::kFailed;
    base = frame.fp;
  }
  const std::uint64_t cfa = base + row.cfa_offset;
  const std::uint64_t pc = stack.word_or_zero(cfa - (kIsAarch64 ? row.pc_below_cfa : 8));
  if (pc == 0 || cfa <= frame.sp) [[unlikely]] {
    return Step::kFailed;
  }
  if (row.saved_fp_offset != 0) frame.fp = stack.word_or_zero(cfa + row.saved_fp_offset);
  frame.pc = without_signature(pc);
  frame.sp = cfa;
  return Step::kToCaller;
}

inline Step step(SimpleRow row, const MemoryView& stack, Registers& registers) {
  SimpleFrame frame{registers};
  const Step result = step(row, stack, frame);
  frame.store_in(registers);
  return result;
}

// The address to look up for a frame: one byte back from a return address lies inside the call,
// even if the callee never returns.
inline std::uint64_t code_address(const Registers& registers, Step how_reached) {
  return registers.pc() - (how_reached == Step::kToCaller ? 1 : 0);
}

// The dynamic loader's entry stub has no unwind entry, yet it is the first frame of constructors.
inline bool in_entry_stub(std::uint64_t address, std::uint64_t entry_point) {
  constexpr std::uint64_t kStubBytes = 96;
  return entry_point != 0 && address - entry_point < kStubBytes;
}

}  // namespace profpack::unwind
