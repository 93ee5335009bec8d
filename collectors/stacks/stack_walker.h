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

// Wrong unwind tables make any pointer to code look like a caller, and so does the made-up return
// address at the bottom of a fiber. This truncates the stack at the first that follows no call.
void cut_at_false_caller(Stack& stack);

// Unwinds copies of stacks. Where it cannot be sure of the next frame, it truncates.
class StackWalker {
 public:
  static constexpr std::size_t kMaxDepth = 512;

  Stack walk(const AddressSpace& space, unwind::Registers registers,
             const unwind::MemoryView& stack);

 private:
  using Place = std::pair<const Image*, std::uint64_t>;

  const std::optional<unwind::Row>& row_at(const Image& image, std::uint64_t address);
  std::optional<std::int64_t> frame_size(const Image& image, std::uint64_t address);

  std::map<Place, std::optional<unwind::Row>> rows_;
  std::map<Place, std::optional<std::int64_t>> frame_sizes_;
};

}  // namespace profpack
