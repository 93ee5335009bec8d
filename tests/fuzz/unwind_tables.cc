// .eh_frame_hdr and .eh_frame, as the probe reads them. The input is the stack as well.
#include "collectors/unwind/step.h"
#include "fuzz_target.h"

namespace profpack::fuzz {
namespace {

using namespace unwind;

constexpr std::uint64_t kTables = 0x10000;
constexpr std::uint64_t kStack = 0x80000;
constexpr std::uint64_t kIndexStart = 12;

void step_from(std::uint64_t pc, const Fde& fde, const MemoryView& tables) {
  const auto row = find_row(tables, fde, pc);
  if (!row) return;
  const MemoryView stack{kStack, kStack + tables.end - tables.start, tables.data};
  Registers callee{pc, kStack};
  callee.set(kFp, kStack + 32);

  Registers caller = callee;
  const Step outcome = step(*row, tables, stack, caller);
  if (outcome == Step::kToCaller) MUST_HOLD(caller.sp() >= callee.sp());

  // The probe's shortcut may give up sooner, but may never go elsewhere.
  const auto simple = SimpleRow::from(*row);
  Registers by_shortcut = callee;
  if (simple && step(*simple, stack, by_shortcut) == Step::kToCaller) {
    MUST_HOLD(outcome == Step::kToCaller);
    MUST_HOLD(by_shortcut.pc() == caller.pc() && by_shortcut.sp() == caller.sp());
  }
}

void step_through(const Fde& fde, const MemoryView& tables) {
  const auto [start, end] = fde.function;
  for (const std::uint64_t pc : {start, start + (end - start) / 2, end - 1}) {
    step_from(pc, fde, tables);
  }
}

}  // namespace

FUZZ_TARGET(unwind_tables, input) {
  const MemoryView tables{kTables, kTables + input.size(), as_bytes(input).data()};
  for (const std::uint64_t entry : {0, 1, 2, 3}) {
    const std::uint64_t pc =
        kTables + tables.read<std::int32_t>(kTables + kIndexStart + 8 * entry).value_or(0);
    const auto fde = find_fde(tables, kTables, pc);
    MUST_HOLD(!fde || fde->function.contains(pc));
  }
  for (auto record = eh_frame_address(tables, kTables); record;) {
    if (const auto fde = parse_fde(tables, *record)) step_through(*fde, tables);
    const auto next = next_record(tables, *record);
    MUST_HOLD(!next || (*next > *record && *next <= tables.end));
    record = next;
  }
}

}  // namespace profpack::fuzz
