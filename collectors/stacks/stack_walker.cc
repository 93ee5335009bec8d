#include "collectors/stacks/stack_walker.h"

#include <algorithm>

#include "collectors/code/frame_size.h"
#include "collectors/stacks/tail_calls.h"
#include "collectors/unwind/step.h"

namespace profpack {
namespace {

using unwind::Step;

constexpr std::size_t kMaxCachedRows = 50'000;
constexpr std::uint64_t kMaxAnalysedBytes = 1 << 20;

bool is_caller(const Frame& frame) {
  const Module& module = *frame.module;
  return module.image &&
         (module.image->follows_call(frame.address + 1 - module.bias) || is_signal_return(frame));
}

// Rust's panic=abort goes through functions with no unwind tables, which only push one word and
// call. `address` is the call's last byte.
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

}  // namespace

bool is_signal_return(const Frame& frame) {
  const Module& module = *frame.module;
  const auto row =
      module.image ? module.image->find_row(frame.address - module.bias) : std::nullopt;
  return row && row->is_signal_frame;
}

bool is_return_address(const AddressSpace& space, std::uint64_t address) {
  const Module* module = space.find(address - 1);
  return module != nullptr && is_caller({module, address - 1});
}

bool is_false_call(const Frame& callee, const Frame& caller) {
  const auto& image = caller.module->image;
  // Go's runtime routinely pushes return addresses that follow no call.
  return image && !is_caller(caller) && !is_signal_return(callee) && !image->is_go_program() &&
         image->is_intact();
}

Stack StackWalker::walk(const AddressSpace& space, unwind::Registers registers,
                        const unwind::MemoryView& stack,
                        std::optional<std::uint64_t>* signal_frame) {
  std::vector<Frame> frames;
  Step last = Step::kToInterrupted;
  while (frames.size() < kMaxDepth && last != Step::kFailed && last != Step::kOutermost) {
    const std::uint64_t address = unwind::code_address(registers, last);
    const Module* module = space.find(address);
    if (module == nullptr) break;
    frames.push_back({module, address});
    if (!module->image) break;

    const Image& image = *module->image;
    const std::uint64_t linked = address - module->bias;
    const auto& row = row_at(image, linked);
    if (!row) {
      if (unwind::in_entry_stub(linked, image.entry_point())) last = Step::kOutermost;
      break;
    }
    if (row->is_signal_frame && signal_frame != nullptr && !*signal_frame)
      *signal_frame = registers.sp();
    const bool fp_is_missing = row->needs_frame_pointer() && !registers.get(unwind::kFp);
    if (const auto size = fp_is_missing ? frame_size(image, linked) : std::nullopt) {
      registers.set(unwind::kFp, registers.sp() + *size - row->cfa.operand);
    }
    last = unwind::step(*row, image.unwind_tables(), stack, registers);
    if (fp_is_missing && last == Step::kToCaller && !is_return_address(space, registers.pc())) {
      break;
    }
  }
  StackRoot root = last == Step::kOutermost ? StackRoot::kFirstFrame : StackRoot::kTruncated;
  if (const auto callee = std::ranges::adjacent_find(frames, is_false_call);
      callee != frames.end()) {
    frames.erase(callee + 1, frames.end());
    root = StackRoot::kTruncated;
  }
  TailCalls{[&] { return space.modules(); }}.restore(frames);
  // The probe switches to a stack of its own, and then the program's frames are not in the copy.
  if (!frames.empty() && frames.back().is_in_probe()) root = StackRoot::kProbe;
  return {{frames.begin(), frames.end()}, root};
}

const std::optional<unwind::Row>& StackWalker::row_at(const Image& image, std::uint64_t address) {
  if (rows_.size() >= kMaxCachedRows) rows_.clear();
  const auto [entry, is_new] = rows_.try_emplace({&image, address});
  if (is_new) entry->second = image.find_row(address);
  if (is_new && !entry->second) entry->second = row_of_stub(image, address);
  return entry->second;
}

std::optional<std::int64_t> StackWalker::frame_size(const Image& image, std::uint64_t address) {
  const auto [entry, is_new] = frame_sizes_.try_emplace({&image, address});
  const auto fde = is_new ? image.find_fde(address) : std::nullopt;
  if (!fde || fde->function.size() > kMaxAnalysedBytes) return entry->second;
  // The cold part of a split function starts with its frame already made.
  const auto first = unwind::find_row(image.unwind_tables(), *fde, fde->function.start);
  if (first && !first->cfa.is_expression && first->cfa.base == unwind::kSp &&
      first->cfa.operand == 8) {
    entry->second = frame_size_at(image.read(fde->function), address - fde->function.start);
  }
  return entry->second;
}

}  // namespace profpack
