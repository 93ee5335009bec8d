// CPython builds its queues, events and joins on the same lock as programs use, so the native stack
// cannot tell a wait for a lock from a wait for work. The Python function that waits can.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collectors/threads/pointer_reader.h"

namespace profpack {

struct PythonLayout;

// Reads CPython 3.6 to 3.14 on glibc, without symbols. Each object's type is checked before it is
// believed. Threads go by their ids in their own pid namespace.
class PythonReader {
 public:
  // Empty unless this is the name of such an interpreter's program or library.
  static std::optional<PythonReader> of(std::string_view file, const PointerReader& memory);

  struct AwaitedLock {
    std::uint64_t address;
    bool may_be_signal;  // another thread may be meant to release it, to wake this one
  };

  // The Lock or RLock that a thread in an untimed futex wait is trying to take.
  std::optional<AwaitedLock> awaited_lock(pid_t tid, const BlockedAt& blocked);

  // Innermost first, as "transfer (bank.py)". Empty until `awaited_lock` has found the threads.
  std::vector<std::string> functions_of(pid_t tid, std::size_t most);

 private:
  PythonReader(const PythonLayout& layout, const PointerReader& memory)
      : layout_(&layout), memory_(&memory) {}

  std::vector<std::string> functions_in(std::uint64_t state, std::size_t most);
  [[nodiscard]] std::uint64_t innermost_frame(std::uint64_t state) const;
  [[nodiscard]] std::uint64_t code_of(std::uint64_t frame) const;
  [[nodiscard]] bool only_acquires(std::uint64_t code) const;
  void find_threads(pid_t tid, const BlockedAt& blocked);
  [[nodiscard]] pid_t tid_of(std::uint64_t state) const;
  [[nodiscard]] std::string type_of(std::uint64_t object) const;
  [[nodiscard]] std::string text_of(std::uint64_t object) const;
  const std::string& name_of(std::uint64_t code);

  const PythonLayout* layout_;
  const PointerReader* memory_;
  std::map<pid_t, std::uint64_t> states_;
  std::map<std::uint64_t, std::string> names_;  // by code object
};

}  // namespace profpack
