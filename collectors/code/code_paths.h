// Unwinds a frame that has no table, by carrying out what the rest of its function does to the
// stack. The function itself knows where its return address is, so nothing is searched for.
#pragma once

#include <functional>
#include <optional>

#include "collectors/code/stack_effect.h"
#include "collectors/unwind/memory_view.h"
#include "collectors/unwind/registers.h"

namespace profpack {

// Follows both ways at each branch, on x86-64.
class CodePaths {
 public:
  using Code = std::function<StackEffect(std::uint64_t address)>;

  // A step out of a frame.
  struct Exit {
    unwind::Registers caller;
    std::uint64_t slot;  // where the return address was
  };

  enum class Through : std::uint8_t {
    kNoCalls,
    kCalls,    // a call may never return, so this is less sure
    kLastJump  // as kNoCalls, but takes a jump through a register for a tail call
  };

  // Refers to both.
  CodePaths(const Code& code, const unwind::MemoryView& stack) : code_(code), stack_(stack) {}

  // Empty unless some path returns, and all that do agree.
  [[nodiscard]] std::optional<Exit> find_exit(const unwind::Registers& frame, bool is_after_call,
                                              Through through) const;

  // Whether the code at `entry`, called with its return address at `slot`, comes to `frame`'s
  // instruction with that stack pointer. Empty if that cannot be told.
  [[nodiscard]] std::optional<bool> leads_to(std::uint64_t entry, std::uint64_t slot,
                                             const unwind::Registers& frame) const;

 private:
  struct Machine;
  struct Search;

  Search search(Machine start, bool crosses_calls,
                const std::function<bool(const Machine&, const StackEffect&)>& goes_on) const;

  const Code& code_;
  const unwind::MemoryView& stack_;
};

}  // namespace profpack
