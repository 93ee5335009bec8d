// collectors/stacks: unwinds a copy of a thread's stack into frames, from outside the process.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "collectors/code/address_space.h"
#include "collectors/model/stack.h"
#include "collectors/unwind/memory_view.h"
#include "collectors/unwind/registers.h"

namespace profpack {

// Whether the caller's return address follows no call instruction, so that the stack must be cut
// there. Wrong unwind tables yield such addresses, and a fiber has a made-up one at its bottom.
bool is_false_call(const Frame& callee, const Frame& caller);

// A signal handler returns to a trampoline, which has no call instruction before it.
bool is_signal_return(const Frame& frame);

bool is_return_address(const AddressSpace& space, std::uint64_t address);

// Steps by unwind tables, and by the code itself where there are none. It truncates a stack rather
// than guess at the next frame. Not thread-safe.
class StackWalker {
 public:
  static constexpr std::size_t kMaxDepth = 512;

  StackWalker();
  StackWalker(const StackWalker&) = delete;
  StackWalker& operator=(const StackWalker&) = delete;
  ~StackWalker();

  // `signal_frame` gets the address of the innermost one that the kernel pushed, if there is one.
  Stack walk(const AddressSpace& space, unwind::Registers registers,
             const unwind::MemoryView& stack, std::optional<std::uint64_t>* signal_frame = nullptr);

 private:
  struct Steppers;
  std::unique_ptr<Steppers> steppers_;
};

}  // namespace profpack
