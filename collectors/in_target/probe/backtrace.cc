#include "collectors/in_target/probe/backtrace.h"

#include <algorithm>
#include <bit>

#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/file_tables.h"
#include "collectors/in_target/probe/loaded_modules.h"
#include "collectors/in_target/probe/machine_state.h"
#include "collectors/in_target/probe/side_stack.h"
#include "collectors/in_target/probe/system_calls.h"
#include "collectors/unwind/step.h"

namespace profpack::probe {
namespace {

using region::Frame;
using region::StackEnd;
using unwind::MemoryView;
using unwind::Registers;
using unwind::SimpleRow;
using unwind::Step;

constinit unwind::AddressRange main_stack{};
constinit std::array<std::uint64_t, 3> first_calls{};  // of main, and of two kinds of thread

bool is_first_call(std::uint64_t address) {
  return std::ranges::any_of(first_calls, [&](auto& call) { return load(call) == address + 1; });
}

MemoryView known_stack(std::uint64_t sp, std::uint64_t bytes_below) {
  const std::uint64_t page = sp & ~(page_bytes() - 1);
  for (const unwind::AddressRange stack : {own_stack(sp), this_thread.program_stack}) {
    if (stack.contains(sp)) {
      return MemoryView::in_place(std::max(sp - bytes_below, stack.start), stack.end);
    }
  }
  return MemoryView::in_place(page, page + page_bytes());
}

// The kernel reads a new action before it refuses signal 0, so this only tests the address.
bool is_readable(std::uint64_t address) {
  return address != 0 &&
         system_call(SYS_rt_sigaction, 0, address, nullptr, sizeof(std::uint64_t)) == -EINVAL;
}

// After an overflow the stack pointer is below the stack, and its callers' frames are further up.
MemoryView readable_stack(std::uint64_t sp, std::uint64_t bytes_below) {
  constexpr std::uint64_t kLargestFrameBytes = 1 << 20;
  const std::uint64_t first = (sp - bytes_below) & ~(page_bytes() - 1);
  for (std::uint64_t page = first; page - first < kLargestFrameBytes; page += page_bytes()) {
    if (!is_readable(page)) continue;
    if (page > sp) return known_stack(page, 0);
    return is_readable(sp & ~(page_bytes() - 1)) ? known_stack(sp, sp - page) : MemoryView{};
  }
  return {};
}

class Walker {
 public:
  Walker(const RegionGuard& guard, Registers& registers) : visit_(guard), registers_(registers) {}

  // The probe's own frames are trusted, so this works on any stack.
  bool leave_probe() {
    const MemoryView everything = MemoryView::in_place(registers_.sp(), ~std::uint64_t{0});
    if (!find_module(visit_, registers_.pc(), module_)) return false;
    while (module_.range.contains(registers_.pc())) {
      last_step_ = step_from(unwind::code_address(registers_, last_step_), everything);
      if (last_step_ != Step::kToCaller) return false;
    }
    return true;
  }

  template <auto kStackAt = known_stack>
  Backtrace collect(FrameBuffer& buffer, std::uint64_t bytes_below) {
    MemoryView stack = kStackAt(registers_.sp(), bytes_below);
    std::size_t depth = 0;
    while (depth < buffer.size() && last_step_ != Step::kOutermost && last_step_ != Step::kFailed) {
      const std::uint64_t address = unwind::code_address(registers_, last_step_);
      if (!module_.range.contains(address) && !find_module(visit_, address, module_)) {
        if (depth == 0) buffer[depth++] = Frame::at(0, address);  // generated code
        break;
      }
      if (const std::size_t steps = follow_cached_rows(std::span{buffer}.subspan(depth), stack)) {
        depth += steps;
        continue;
      }
      buffer[depth++] = Frame::at(module_.number, address);
      last_step_ = step_from(address, stack);
      // A handler on an alternate stack leads back to the thread's own. Only memory at or above
      // a frame that is really in use is sure to be mapped, and the kernel wrote this one.
      if (last_step_ == Step::kToInterrupted &&
          (kStackAt == readable_stack || own_stack(registers_.sp()).contains(registers_.sp()))) {
        stack = kStackAt(registers_.sp(), 0);
      }
    }
    const bool rooted = last_step_ == Step::kOutermost;
    return {std::span{buffer}.first(depth), rooted ? StackEnd::kRooted : StackEnd::kTruncated};
  }

 private:
  // The fast path: steps by cached rows until one is missing, as at a frame of another module. It
  // works on copies, which the compiler can keep in registers.
  [[gnu::noinline]] std::size_t follow_cached_rows(std::span<Frame> frames,
                                                   const MemoryView& view) {
    if (last_step_ != Step::kToCaller) return 0;
    const MemoryView stack = MemoryView::in_place(view.start, view.end);
    const std::uint64_t module_bits = Frame::at(module_.number, 0).bits;
    unwind::SimpleFrame frame{registers_};
    std::size_t depth = 0;
    for (Frame& next : frames) {
      const CachedRow& cached = cache_for(frame.pc - 1);
      const std::uint64_t row = load(cached.row);
      next.bits = module_bits + frame.pc - 1;
      if ((load(cached.frame_xor_row) ^ row) != next.bits ||
          unwind::step(std::bit_cast<SimpleRow>(row), stack, frame) != Step::kToCaller)
          [[unlikely]] {
        break;
      }
      ++depth;
    }
    if (depth != 0) frame.store_in(registers_);
    return depth;
  }

  // The low bits of return addresses are spread well enough, and hashing would delay every step.
  static CachedRow& cache_for(std::uint64_t address) {
    return process.rows[(address + 1) % process.rows.size()];
  }

  // Rows are cached by module number and address, so an unloaded module's are never reused.
  Step step_from(std::uint64_t address, const MemoryView& stack) {
    CachedRow& cached = cache_for(address);
    const std::uint64_t row = load(cached.row);
    if ((load(cached.frame_xor_row) ^ row) == Frame::at(module_.number, address).bits) {
      return unwind::step(std::bit_cast<SimpleRow>(row), stack, registers_);
    }
    return step_by_tables(address, stack, cached);
  }

  [[gnu::noinline]] Step step_by_tables(std::uint64_t address, const MemoryView& stack,
                                        CachedRow& cached) {
    const auto fde = unwind::find_fde(module_.tables, module_.eh_frame_header, address);
    if (unwind::may_be_signal_return(fde)) {
      const auto code = MemoryView::in_place(module_.range.start, module_.range.end);
      if (const auto row = unwind::find_signal_return_row(code, address)) {
        return unwind::step(*row, module_.tables, stack, registers_);
      }
    }
    if (!fde && (unwind::in_entry_stub(address, module_.entry_point) || is_first_call(address)))
      return Step::kOutermost;
    const auto entry =
        fde ? std::optional{TableEntry{*fde, module_.tables, 0}} : find_in_file(module_, address);
    if (!entry) return Step::kFailed;
    const auto row = unwind::find_row(entry->tables, entry->fde, address - entry->bias);
    if (!row) return Step::kFailed;
    if (const auto simple = SimpleRow::from(*row); simple && module_.number != 0) {
      const auto word = std::bit_cast<std::uint64_t>(*simple);
      store(cached.row, word);
      store(cached.frame_xor_row, Frame::at(module_.number, address).bits ^ word);
    }
    return unwind::step(*row, entry->tables, stack, registers_);
  }

  const RegionGuard& visit_;
  Registers& registers_;
  LoadedModule module_;
  Step last_step_ = Step::kToInterrupted;
};

}  // namespace

void learn_main_stack() {
  // The kernel puts the AT_RANDOM bytes above the first frame. Below them it keeps other mappings
  // out of the stack's limit, or out of 128 MiB if there is no limit.
  constexpr std::uint64_t kLeastGap = std::uint64_t{128} << 20;
  const std::uint64_t top = getauxval(AT_RANDOM);
  main_stack = {top - std::min(soft_limit(RLIMIT_STACK), kLeastGap), top};
}

void note_first_call(const void* return_address) {
  for (std::uint64_t& call : first_calls) {
    if (load(call) == 0) claim(call, address_of(return_address));
    if (load(call) == address_of(return_address)) return;
  }
}

unwind::AddressRange own_stack(std::uint64_t sp) {
  unwind::AddressRange& known = this_thread.stack;
  if (known.end == 0) [[unlikely]] {
    const auto found = main_stack.contains(sp) ? main_stack : libc::find_thread_stack(sp);
    known.start = found.start;
    store(known.end, found.end);  // last, so that a signal handler never sees half a range
  }
  return known;
}

Backtrace trace_caller(const RegionGuard& guard, FrameBuffer& buffer) {
  Registers registers = registers_behind(*this_thread.hook_frame);
  Walker walker{guard, registers};
  if (!walker.leave_probe()) return {{}, StackEnd::kTruncated};
  return walker.collect(buffer, 0);
}

unwind::Registers interrupted_registers(const ucontext_t& context) {
  // No walk leads from a side stack to the thread's own, so start where the hook switched stacks.
  const bool is_in_hook = this_thread.hook_frame != nullptr && this_thread.side_stack != 0 &&
                          range_of(this_thread.side_stack).contains(stack_pointer_in(context));
  return is_in_hook ? registers_behind(*this_thread.hook_frame) : registers_in(context);
}

Backtrace trace_interrupted(const RegionGuard& guard, const ucontext_t& context,
                            FrameBuffer& buffer) {
  Registers registers = interrupted_registers(context);
  return Walker{guard, registers}.collect(buffer, unwind::kRedZoneBytes);
}

Backtrace trace_crashed(const RegionGuard& guard, Registers registers, FrameBuffer& buffer) {
  return Walker{guard, registers}.collect<readable_stack>(buffer, unwind::kRedZoneBytes);
}

}  // namespace profpack::probe
