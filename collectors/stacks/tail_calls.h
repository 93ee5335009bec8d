#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "collectors/model/stack.h"

namespace profpack {

struct BranchTarget;

// A function that ends by jumping to another leaves no frame. But a return address proves that the
// function which was called before it has been entered, and has not returned. This puts such
// functions back into one process's stacks, and never guesses. Not thread-safe.
class TailCalls {
 public:
  // Lists all of the process's modules. It is asked only for a call from one to another.
  using ModuleLister = std::function<std::set<const Module*>()>;

  explicit TailCalls(ModuleLister list_modules) : list_modules_(std::move(list_modules)) {}

  void restore(std::vector<Frame>& frames);

  // Leaf first. `callee` is null above a hook, which is no frame of the stack that it takes.
  std::vector<Frame> missing_between(const Frame* callee, const Frame& caller);

 private:
  // The first instruction of the function that a call from `from` reaches.
  std::optional<Frame> resolve(const Module& from, const BranchTarget& destination);
  [[nodiscard]] std::optional<Frame> only_export_named(std::uint64_t name) const;

  ModuleLister list_modules_;
  std::set<const Module*> modules_;
  std::unordered_map<std::uint64_t, std::optional<Frame>> exports_;  // by name
};

}  // namespace profpack
