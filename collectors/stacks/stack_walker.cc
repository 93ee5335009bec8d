#include "collectors/stacks/stack_walker.h"

#include <algorithm>

#include "collectors/stacks/code_stepper.h"
#include "collectors/stacks/table_stepper.h"
#include "collectors/stacks/tail_calls.h"

namespace profpack {
namespace {

using unwind::Step;

bool is_caller(const Frame& frame) {
  const Module& module = *frame.module;
  return module.image &&
         (module.image->follows_call(frame.address + 1 - module.bias) || is_signal_return(frame));
}

// The loader's and musl's first instructions have no table, and nothing calls them.
bool is_entry_stub(const Frame& frame) {
  const Image& image = *frame.module->image;
  return unwind::in_entry_stub(frame.address - frame.module->bias, image.entry_point()) &&
         !image.find_fde(image.entry_point());
}

// musl calls main, or a thread's routine, through a register, and then exits with the result.
bool is_first_call(const Frame& frame) {
  using namespace std::string_view_literals;
  constexpr std::array kPassingResult{"\x89\xc7\xe8"sv, "\x48\x89\xc7\xe8"sv, "\x48\x63\xf8\xe8"sv};
  const std::uint64_t next = frame.address + 1 - frame.module->bias;
  const auto bytes = frame.module->image->read({next - 3, next + 4});
  const std::string_view code{reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  return !unwind::kIsAarch64 && code.size() == 7 && (code[0] == '\xff' || code[1] == '\xff') &&
         std::ranges::any_of(kPassingResult,
                             [&](auto start) { return code.substr(3).starts_with(start); });
}

// Go's table stops on purpose where its runtime switches stacks.
bool may_follow_code(const Module& module) {
  if (!module.image) return module.kind == Module::Kind::kGenerated;
  return !module.image->is_go_program() && module.image->is_intact();
}

void cut_at_false_call(std::vector<Frame>& frames, StackRoot& root) {
  const auto callee = std::ranges::adjacent_find(frames, is_false_call);
  if (callee == frames.end()) return;
  frames.erase(callee + 1, frames.end());
  root = StackRoot::kTruncated;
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

struct StackWalker::Steppers {
  TableStepper by_table;
  CodeStepper by_code;
};

StackWalker::StackWalker() : steppers_(std::make_unique<Steppers>()) {}
StackWalker::~StackWalker() = default;

Stack StackWalker::walk(const AddressSpace& space, unwind::Registers registers,
                        const unwind::MemoryView& stack,
                        std::optional<std::uint64_t>* signal_frame) {
  std::vector<Frame> frames;
  std::size_t unchecked = 0;  // the last steps, which a checked one has yet to bear out
  bool is_inferred = false;
  bool has_exact_sp = true;
  Step last = Step::kToInterrupted;
  while (frames.size() < kMaxDepth && last != Step::kFailed && last != Step::kOutermost) {
    const std::uint64_t address = unwind::code_address(registers, last);
    const Module* module = space.find(address);
    if (module == nullptr) break;
    const Frame& frame = frames.emplace_back(Frame{module, address});
    if (module->image && module->image->is_32_bit()) break;

    if (const unwind::Row* row = module->image ? steppers_->by_table.row_of(frame) : nullptr) {
      if (row->is_signal_frame && signal_frame != nullptr && !*signal_frame)
        *signal_frame = registers.sp();
      last = steppers_->by_table.step(space, frame, stack, registers);
      has_exact_sp = true;
      continue;
    }
    if (module->image && is_entry_stub(frame)) last = Step::kOutermost;
    if (last == Step::kOutermost || !may_follow_code(*module)) break;
    const auto result =
        steppers_->by_code.step(space, {registers, last == Step::kToCaller, has_exact_sp}, stack);
    if (!result && module->image && last == Step::kToCaller && is_first_call(frame))
      last = Step::kOutermost;
    if (!result) break;
    registers = result->caller;
    has_exact_sp = result->has_exact_sp;
    unchecked = result->is_checked ? 0 : unchecked + 1;
    is_inferred = true;
    last = Step::kToCaller;
  }
  frames.resize(frames.size() - std::min(unchecked, frames.size() - (frames.empty() ? 0 : 1)));
  StackRoot root = last == Step::kOutermost ? StackRoot::kFirstFrame : StackRoot::kTruncated;
  cut_at_false_call(frames, root);
  TailCalls{[&] { return space.modules(); }}.restore(frames);
  // The probe switches to a stack of its own, and then the program's frames are not in the copy.
  if (!frames.empty() && frames.back().is_in_probe()) root = StackRoot::kProbe;
  return {{frames.begin(), frames.end()}, root, is_inferred};
}

}  // namespace profpack
