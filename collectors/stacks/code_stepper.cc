#include "collectors/stacks/code_stepper.h"

#include "collectors/stacks/stack_walker.h"

namespace profpack {

class CodeStepper::Attempt {
 public:
  Attempt(CodeCache& code, const AddressSpace& space, const Start& start,
          const unwind::MemoryView& stack)
      : code_(code), space_(space), start_(start), stack_(stack) {
    code_.enter(space);
  }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt() { code_.leave(); }

  // The surest way comes first.
  std::optional<Result> run() {
    if (auto result = by_code(Through::kNoCalls)) return result;
    const auto record = frame_record();
    if (record && code_.keeps_frame_pointers()) return in_runtime(*record);
    if (auto result = by_code(Through::kCalls)) return result;
    // Elsewhere the register may hold anything, unless the function's start bears it out.
    return record && entered_by_call(*record) == true ? checked(*record, true) : std::nullopt;
  }

 private:
  using Exit = CodePaths::Exit;
  using Through = CodePaths::Through;

  // The gravest of the return addresses that a step would pass over. A function that keeps no
  // frame pointer has its own among them, but they may also be stale.
  enum class Skipped : std::uint8_t { kNothing, kWithoutTables, kOwnCaller, kNative };

  // A runtime also has assembly with no frame pointer, and a prologue has yet to set it.
  std::optional<Result> in_runtime(const Exit& record) {
    const Skipped skipped = skipped_below(record.slot);
    // A JIT's frames are many, and following each to its end would cost too much.
    if (skipped == Skipped::kNothing && is_generated(frame().pc())) {
      if (auto result = checked(record, false)) return result;
    }
    if (auto result = by_code(Through::kCalls)) return result;
    // An interpreter's handlers jump to each other.
    if (skipped == Skipped::kOwnCaller) return by_code(Through::kLastJump);
    return skipped != Skipped::kNative ? checked(record, false) : std::nullopt;
  }

  [[nodiscard]] const unwind::Registers& frame() const { return start_.registers; }

  [[nodiscard]] bool is_generated(std::uint64_t address) const {
    const Module* module = space_.find(address);
    return module != nullptr && module->kind == Module::Kind::kGenerated;
  }

  bool follows_call(std::uint64_t address) {
    return is_generated(address) ? code_.follows_call(address) : is_return_address(space_, address);
  }

  std::optional<Result> checked(const Exit& exit, bool has_exact_sp) {
    const std::uint64_t address = exit.caller.pc();
    if (follows_call(address)) return Result{exit.caller, has_exact_sp, true};
    const bool may_be_interpreter = is_generated(address) && is_generated(frame().pc()) &&
                                    exit.caller.get(unwind::kFp) > exit.slot;
    return may_be_interpreter ? std::optional{Result{exit.caller, false, false}} : std::nullopt;
  }

  std::optional<Result> by_code(Through through) {
    if (unwind::kIsAarch64 || !start_.has_exact_sp) return std::nullopt;
    const auto exit = paths_.find_exit(frame(), start_.is_after_call, through);
    const auto result = exit ? checked(*exit, true) : std::nullopt;
    const bool is_certain = through == Through::kNoCalls && !start_.is_after_call;
    return result && exit &&
                   (is_certain || code_.keeps_frame_pointers() || entered_by_call(*exit) != false)
               ? result
               : std::nullopt;
  }

  // Empty unless a direct call within one module tells.
  std::optional<bool> entered_by_call(const Exit& exit) {
    constexpr std::uint64_t kDirectCallBytes = 5;
    const std::uint64_t address = exit.caller.pc();
    const Module* module = space_.find(address - 1);
    if (unwind::kIsAarch64 || !start_.has_exact_sp || module == nullptr ||
        module != space_.find(frame().pc() - 1)) {
      return std::nullopt;
    }
    const StackEffect call = code_.effect_at(address - kDirectCallBytes);
    if (call.kind != StackEffect::Kind::kCall || !call.is_direct) return std::nullopt;
    return paths_.leads_to(address + call.value, exit.slot, frame());
  }

  std::optional<Exit> frame_record() {
    const std::uint64_t fp = frame().get(unwind::kFp).value_or(0);
    const auto words = stack_.read<std::array<std::uint64_t, 2>>(fp);
    if (fp < frame().sp() || fp % 8 != 0 || !words) return std::nullopt;
    // On aarch64 a leaf may have its return address only in a register.
    if (unwind::kIsAarch64 && (!start_.is_after_call || !is_generated(frame().pc()))) return {};
    Exit exit{{unwind::without_signature((*words)[1]), fp + 16}, fp + 8};
    exit.caller.set(unwind::kFp, (*words)[0]);
    return exit;
  }

  Skipped skipped_below(std::uint64_t slot) {
    constexpr std::uint64_t kLargestFrameBytes = 16 << 10;
    if (slot - frame().sp() > kLargestFrameBytes) return Skipped::kNative;
    Skipped skipped = Skipped::kNothing;
    for (std::uint64_t at = frame().sp(); at < slot; at += 8) {
      const std::uint64_t word = stack_.word_or_zero(at);
      const Module* module = space_.find(word - 1);
      if (module == nullptr) continue;
      // In a prologue, the frame pointer is still the caller's.
      const bool is_on_top = !start_.is_after_call && at - frame().sp() <= 8;
      if (!follows_call(word) && !(is_on_top && is_generated(word))) continue;
      if (module->image && module->image->find_fde(word - 1 - module->bias))
        return Skipped::kNative;
      skipped = std::max(skipped, is_on_top ? Skipped::kOwnCaller : Skipped::kWithoutTables);
    }
    return skipped;
  }

  CodeCache& code_;
  const AddressSpace& space_;
  const Start& start_;
  const unwind::MemoryView& stack_;
  const CodePaths::Code effects_ = std::bind_front(&CodeCache::effect_at, &code_);
  const CodePaths paths_{effects_, stack_};
};

auto CodeStepper::step(const AddressSpace& space, const Start& start,
                       const unwind::MemoryView& stack) -> std::optional<Result> {
  return Attempt{code_, space, start, stack}.run();
}

}  // namespace profpack
