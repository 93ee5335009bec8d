#pragma once

#include <thread>
#include <vector>

#include "collectors/base/io.h"

namespace profpack {

// Keeps files open that will not be used again, such as perf events that write to another's ring.
// `ulimit -n` bounds one table of descriptors, so each batch goes to a sleeping thread that has a
// table of its own.
class DescriptorShelf {
 public:
  static constexpr std::size_t kMaxBatches = 256;

  // Empties `descriptors`. False, and they stay, if the shelf is full or the kernel refuses.
  bool take(std::vector<UniqueFd>& descriptors);

 private:
  std::vector<std::jthread> holders_;
};

}  // namespace profpack
