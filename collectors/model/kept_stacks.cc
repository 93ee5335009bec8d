#include "collectors/model/kept_stacks.h"

#include <algorithm>

namespace profpack {

std::size_t KeptStacks::bytes_behind(const Module& module) {
  return module.path.size() + module.build_id.size();
}

std::size_t KeptStacks::bytes_behind(const KeptStack& kept) {
  constexpr std::size_t kAllocationsBytes = 96;
  return kAllocationsBytes + kept.stack.frames.size() * sizeof(Frame) +
         kept.modules.capacity() * sizeof kept.modules.front();
}

std::shared_ptr<const KeptStack> KeptStacks::keep(const Stack& stack, Copies& copies) {
  std::vector<Frame> frames{stack.frames.begin(), stack.frames.end()};
  KeptStack kept{stack};
  for (Frame& frame : frames) {
    auto& copy = copies[frame.module];
    if (!copy) copy = modules_.get(*frame.module);
    if (std::ranges::count(kept.modules, copy) == 0) kept.modules.push_back(copy);
    frame.module = copy.get();
  }
  kept.stack.frames = std::move(frames);
  return stacks_.get(std::move(kept));
}

void KeptStacks::sweep() {
  stacks_.sweep();
  modules_.sweep();
}

}  // namespace profpack
