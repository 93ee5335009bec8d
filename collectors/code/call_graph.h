#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "collectors/code/linkage.h"

namespace profpack {

// The calls and tail calls in one file's machine code, read as they are asked for. Functions are
// known by their unwind tables, so a stripped file gives the same answers. Addresses are link-time
// addresses. Only x86-64 code is read. Thread-safe.
class CallGraph {
 public:
  struct TailCall {
    std::uint64_t address;  // of the jump's last byte
    BranchTarget destination;
  };

  struct Function {
    std::vector<unwind::AddressRange> parts;  // its own range, and then the cold ones
    std::vector<TailCall> tail_calls;

    [[nodiscard]] bool contains(std::uint64_t address) const;
    // The address of a frame that stands for the whole function. See ModuleSymbols::lookup.
    [[nodiscard]] std::uint64_t anywhere() const { return parts.front().start + 1; }
  };

  struct Call {
    BranchTarget destination;
    unwind::AddressRange function;  // where that is local
  };

  explicit CallGraph(const Image& image) : image_(image) {}

  // The call that returns to this address.
  [[nodiscard]] Call call_before(std::uint64_t address) const;

  // Null unless a function starts there, and all of its code can be read.
  [[nodiscard]] std::shared_ptr<const Function> function_at(std::uint64_t entry) const;

  // The start of the function that holds the address. Empty in code that no call leads to as it
  // does to a function: a cold part, a stub, the loader's resolver, or a signal's trampoline.
  [[nodiscard]] std::optional<std::uint64_t> entry_of(std::uint64_t address) const;

  // Whether the frame of a function that has made a tail call would have this address.
  [[nodiscard]] bool is_tail_call_frame(std::uint64_t address) const;

  [[nodiscard]] const Linkage& linkage() const;

 private:
  struct Branch;

  [[nodiscard]] BranchTarget destination_of(const Branch& branch) const;
  [[nodiscard]] bool has_no_frame_at(std::uint64_t address) const;
  [[nodiscard]] Call read_call(std::uint64_t address) const;
  [[nodiscard]] std::shared_ptr<const Function> read_function(std::uint64_t entry) const;
  [[nodiscard]] bool read_jumps(unwind::AddressRange part, Function& function) const;

  const Image& image_;
  mutable std::once_flag linkage_read_;
  mutable std::unique_ptr<const Linkage> linkage_;
  mutable std::mutex mutex_;
  mutable std::unordered_map<std::uint64_t, Call> calls_;
  mutable std::unordered_map<std::uint64_t, std::shared_ptr<const Function>> functions_;
};

}  // namespace profpack
