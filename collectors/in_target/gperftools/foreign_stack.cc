#include "collectors/in_target/gperftools/foreign_stack.h"

#include <link.h>

#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/loaded_modules.h"
#include "collectors/in_target/probe/side_stack.h"

namespace profpack::probe::engine {
namespace {

constinit std::uint64_t main_root = 0;
constinit std::uint64_t thread_root = 0;

// An address in each module that was loaded at start-up. Those stay, so they are safe to look at.
constinit std::array<std::uint64_t, 1024> lasting_code{};
constinit std::size_t lasting_count = 0;

int note_module(dl_phdr_info* module, std::size_t /*size*/, void* /*argument*/) {
  for (const Elf64_Phdr& segment : std::span{module->dlpi_phdr, module->dlpi_phnum}) {
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0 &&
        lasting_count < lasting_code.size()) {
      lasting_code[lasting_count++] = module->dlpi_addr + segment.p_vaddr;
    }
  }
  return 0;
}

std::uint64_t own_root(const RegionGuard& guard) {
  FrameBuffer buffer;
  Backtrace trace{};
  on_side_stack([&] { trace = trace_caller(guard, buffer); });
  return !trace.frames.empty() && trace.end == region::StackEnd::kRooted
             ? trace.frames.back().address()
             : 0;
}

}  // namespace

void learn_main_root(const RegionGuard& guard) {
  main_root = own_root(guard);
  dl_iterate_phdr(note_module, nullptr);
}

void learn_thread_root(const RegionGuard& guard) {
  constexpr std::uint64_t kBytesBelow = 65'536;
  this_thread.stack = {address_of(__builtin_frame_address(0)) - kBytesBelow,
                       libc::thread_stack_top()};
  store(thread_root, own_root(guard));
  LoadedModule module;
  for (const std::uint64_t code : std::span{lasting_code}.first(lasting_count)) {
    find_module(guard, code, module);
  }
}

Backtrace adopt_stack(std::span<const std::uint64_t> addresses, Leaf leaf, FrameBuffer& buffer) {
  std::size_t depth = 0;
  for (const std::uint64_t address : addresses) {
    if (address == 0 || depth == buffer.size()) break;
    const bool is_exact = depth == 0 && leaf == Leaf::kInstruction;
    buffer[depth++] = region::Frame::at(0, is_exact ? address : address - 1);
  }
  const bool is_rooted = depth > 0 && (buffer[depth - 1].address() == main_root ||
                                       buffer[depth - 1].address() == load(thread_root));
  return {std::span{buffer}.first(depth),
          is_rooted ? region::StackEnd::kRooted : region::StackEnd::kTruncated};
}

}  // namespace profpack::probe::engine
