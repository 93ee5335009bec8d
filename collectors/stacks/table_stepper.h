#pragma once

#include <map>
#include <optional>
#include <vector>

#include "collectors/code/address_space.h"
#include "collectors/unwind/step.h"

namespace profpack {

// Steps out of a frame by its file's unwind tables. Not thread-safe.
class TableStepper {
 public:
  // Null if the tables have nothing for the frame, which must have an image.
  const unwind::Row* row_of(const Frame& frame);

  unwind::Step step(const AddressSpace& space, const Frame& frame, const unwind::MemoryView& stack,
                    unwind::Registers& registers);

 private:
  using Place = std::pair<const Image*, std::uint64_t>;
  struct Rules {
    std::optional<unwind::Row> row;
    unwind::MemoryView tables;
  };

  const Rules& rules_of(const Frame& frame);
  const std::vector<std::int64_t>& frame_sizes(const Image& image, std::uint64_t address);
  unwind::Step step_without_fp(const AddressSpace& space, const Frame& frame,
                               const unwind::MemoryView& stack, unwind::Registers& registers);

  std::map<Place, Rules> rules_;
  std::map<Place, std::vector<std::int64_t>> frame_sizes_;
};

}  // namespace profpack
