// collectors/stacks: unwinds a copy of a thread's stack into frames, from outside the process.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "collectors/code/address_space.h"
#include "collectors/model/stack.h"
#include "collectors/unwind/memory_view.h"
#include "collectors/unwind/registers.h"
#include "collectors/unwind/row.h"

namespace profpack {

// Whether the caller's return address follows no call instruction, so that the stack must be cut
// there. Wrong unwind tables yield such addresses, and a fiber has a made-up one at its bottom.
bool is_false_call(const Frame& callee, const Frame& caller);

// A signal handler returns to a trampoline, which has no call instruction before it.
bool is_signal_return(const Frame& frame);

bool is_return_address(const AddressSpace& space, std::uint64_t address);

// Truncates a stack rather than guess at the next frame. Not thread-safe.
class StackWalker {
 public:
  static constexpr std::size_t kMaxDepth = 512;

  // `signal_frame` gets the address of the innermost one that the kernel pushed, if there is one.
  Stack walk(const AddressSpace& space, unwind::Registers registers,
             const unwind::MemoryView& stack, std::optional<std::uint64_t>* signal_frame = nullptr);

 private:
  using Place = std::pair<const Image*, std::uint64_t>;

  const std::optional<unwind::Row>& row_at(const Image& image, std::uint64_t address);
  std::optional<std::int64_t> frame_size(const Image& image, std::uint64_t address);

  std::map<Place, std::optional<unwind::Row>> rows_;
  std::map<Place, std::optional<std::int64_t>> frame_sizes_;
};

}  // namespace profpack
