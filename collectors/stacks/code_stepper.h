#pragma once

#include "collectors/code/code_paths.h"
#include "collectors/stacks/code_cache.h"

namespace profpack {

// Steps out of a frame that has no unwind table: by its code, or else by its frame pointer. Each
// step goes up the stack, into executable memory. Not thread-safe.
class CodeStepper {
 public:
  struct Start {
    unwind::Registers registers;
    bool is_after_call;
    // After a step by frame pointer, the callee's arguments may still lie above the stack pointer.
    bool has_exact_sp;
  };
  struct Result {
    unwind::Registers caller;
    bool has_exact_sp;
    // Interpreters push addresses that follow no call. Such a step counts only once a later one
    // has been checked.
    bool is_checked;
  };

  std::optional<Result> step(const AddressSpace& space, const Start& start,
                             const unwind::MemoryView& stack);

 private:
  class Attempt;

  CodeCache code_;
};

}  // namespace profpack
