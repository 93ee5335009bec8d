#include "collectors/stacks/table_stepper.h"

#include <algorithm>

#include "collectors/code/call_graph.h"
#include "collectors/code/frame_size.h"
#include "collectors/stacks/stack_walker.h"

namespace profpack {
namespace {

using unwind::Step;

constexpr std::size_t kMaxCachedRows = 50'000;
constexpr std::uint64_t kMaxAnalysedBytes = 1 << 20;

// Rust's panic=abort goes through functions with no unwind tables, which only push one word and
// make a call that never returns. `address` is the call's last byte.
std::optional<unwind::Row> row_of_stub(const Image& image, std::uint64_t address) {
  constexpr std::uint64_t kFunctionAlignment = 16;
  if (unwind::kIsAarch64) return std::nullopt;
  const auto bytes = image.read({address - address % kFunctionAlignment, address + 1});
  std::string_view code{reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  const bool saves_fp = code.starts_with("\x55\x48\x89\xe5");       // push %rbp; mov %rsp,%rbp
  if (!saves_fp && !code.starts_with('\x50')) return std::nullopt;  // push %rax
  code.remove_prefix(saves_fp ? 4 : 1);
  const bool is_call = code.starts_with('\xe8') ? code.size() == 5
                                                : code.starts_with("\xff\x15") && code.size() == 6;
  if (!is_call) return std::nullopt;
  unwind::Row row{.cfa = {false, unwind::kSp, 16}};
  row.rules[unwind::kPc] = {unwind::Rule::Kind::kAtCfaOffset, -8};
  if (saves_fp) row.rules[unwind::kFp] = {unwind::Rule::Kind::kAtCfaOffset, -16};
  return row;
}

// Assembly may keep its frame's address in a register that the ABI gives to callees, since it knows
// that its own helpers leave it alone. No other code's rules ask for such a register.
void keep_scratch_registers(const unwind::Row& row, const unwind::Registers& callee,
                            unwind::Registers& caller) {
  for (unsigned number = 0; !unwind::kIsAarch64 && number < unwind::kPc; ++number) {
    const auto value = callee.get(number);
    if (value && !caller.get(number) && row.rules[number].kind == unwind::Rule::Kind::kUnchanged) {
      caller.set(number, *value);
    }
  }
}

// Whether the call before that address entered the frame's function. Empty if it may have, through
// a pointer or a tail call.
std::optional<bool> was_called_from(const AddressSpace& space, const Frame& frame,
                                    std::uint64_t address) {
  if (!is_return_address(space, address)) return false;
  const Module& caller = *space.find(address - 1);
  const CallGraph& calls = caller.image->calls();
  const BranchTarget target = calls.call_before(address - caller.bias).destination;
  const CallGraph& own = frame.module->image->calls();
  const auto entry = own.entry_of(frame.address - frame.module->bias);
  if (target.kind == BranchTarget::Kind::kUnknown || !entry) return std::nullopt;
  if (target.kind == BranchTarget::Kind::kImport) {
    return own.linkage().export_named(target.value) == entry;
  }
  if (&calls == &own && target.value == *entry) return true;
  const auto called = calls.function_at(target.value);
  return called && called->tail_calls.empty() ? std::optional{false} : std::nullopt;
}

}  // namespace

auto TableStepper::rules_of(const Frame& frame) -> const Rules& {
  const Image& image = *frame.module->image;
  const std::uint64_t address = frame.address - frame.module->bias;
  if (rules_.size() >= kMaxCachedRows) rules_.clear();
  const auto [entry, is_new] = rules_.try_emplace({&image, address});
  Rules& rules = entry->second;
  if (is_new) rules = {image.find_row(address), image.unwind_tables(address)};
  if (is_new && !rules.row) rules.row = row_of_stub(image, address);
  return rules;
}

const unwind::Row* TableStepper::row_of(const Frame& frame) {
  const auto& row = rules_of(frame).row;
  return row ? &*row : nullptr;
}

Step TableStepper::step(const AddressSpace& space, const Frame& frame,
                        const unwind::MemoryView& stack, unwind::Registers& registers) {
  const auto& [row, tables] = rules_of(frame);
  if (!row) return Step::kFailed;
  const unwind::Registers callee = registers;
  const bool lacks_fp = !callee.get(unwind::kFp);
  const Step result = unwind::step(*row, tables, stack, registers);
  if (result == Step::kToCaller) keep_scratch_registers(*row, callee, registers);
  const bool may_need_fp = row->needs_frame_pointer() || row->cfa.is_expression;
  if (result != Step::kFailed || !lacks_fp || !may_need_fp) return result;
  return step_without_fp(space, frame, stack, registers);
}

// A frame that aligns itself has one of a few sizes. Its padding may hold stale return addresses,
// so a size counts only if it alone leads to a call of this function.
Step TableStepper::step_without_fp(const AddressSpace& space, const Frame& frame,
                                   const unwind::MemoryView& stack, unwind::Registers& registers) {
  const auto [row, tables] = rules_of(frame);
  if (!row) return Step::kFailed;
  const auto& sizes = frame_sizes(*frame.module->image, frame.address - frame.module->bias);
  std::vector<unwind::Registers> certain;
  std::vector<unwind::Registers> possible;
  for (const std::int64_t size : sizes) {
    unwind::Registers caller = registers;
    caller.set(unwind::kFp,
               registers.sp() + size - (row->cfa.is_expression ? 16 : row->cfa.operand));
    if (unwind::step(*row, tables, stack, caller) != Step::kToCaller) continue;
    const auto verdict = sizes.size() == 1 ? is_return_address(space, caller.pc())
                                           : was_called_from(space, frame, caller.pc());
    if (verdict != false) (verdict ? certain : possible).push_back(caller);
  }
  const auto& best = certain.empty() ? possible : certain;
  if (best.size() != 1) return Step::kFailed;
  registers = best.front();
  return Step::kToCaller;
}

const std::vector<std::int64_t>& TableStepper::frame_sizes(const Image& image,
                                                           std::uint64_t address) {
  const auto [entry, is_new] = frame_sizes_.try_emplace({&image, address});
  const auto fde = is_new ? image.find_fde(address) : std::nullopt;
  if (!fde || fde->function.size() > kMaxAnalysedBytes) return entry->second;
  // The cold part of a split function starts with its frame already made.
  const auto first = image.find_row(fde->function.start);
  if (first && !first->cfa.is_expression && first->cfa.base == unwind::kSp &&
      first->cfa.operand == 8) {
    entry->second = frame_sizes_at(image.read(fde->function), address - fde->function.start);
  }
  return entry->second;
}

}  // namespace profpack
