#pragma once

#include <map>
#include <memory>
#include <vector>

#include "collectors/model/pool.h"
#include "collectors/model/stack.h"

namespace profpack {

// A stack with its own copies of its modules, so that it outlasts the catalog that they came from.
struct KeptStack {
  Stack stack;
  std::vector<std::shared_ptr<const Module>> modules;

  bool operator<(const KeptStack& other) const { return stack < other.stack; }
};

// Has one copy of each stack and module, for as long as anyone holds it.
class KeptStacks {
 public:
  // Saves looking up the same module again. Valid only while the catalog is pinned.
  using Copies = std::map<const Module*, std::shared_ptr<const Module>>;

  std::shared_ptr<const KeptStack> keep(const Stack& stack, Copies& copies);
  std::shared_ptr<const KeptStack> made_up(StackRoot root) { return stacks_.get({{.root = root}}); }

  // Drops what nobody holds.
  void sweep();

  [[nodiscard]] std::size_t bytes() const { return stacks_.bytes() + modules_.bytes(); }

 private:
  static std::size_t bytes_behind(const Module& module);
  static std::size_t bytes_behind(const KeptStack& kept);

  Pool<Module, bytes_behind> modules_;
  Pool<KeptStack, bytes_behind> stacks_;
};

}  // namespace profpack
