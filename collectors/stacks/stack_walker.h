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

// Truncates the stack at the first return address that does not follow a call instruction. Wrong
// unwind tables yield such addresses, and so does the made-up one at the bottom of a fiber.
void cut_at_false_caller(Stack& stack);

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
