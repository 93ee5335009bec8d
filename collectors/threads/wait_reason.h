// What a sleeping thread waits for, from its system call and the memory that the call points to.
// It needs no symbols.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "collectors/linux/thread_ids.h"
#include "collectors/view/process_view.h"

namespace profpack {

struct Wait {
  std::string syscall;       // empty outside one
  std::string_view kind;     // lock, condition, join, futex, io, sleep, poll or other
  std::string object;        // such as "mutex 0x5581c0" or "fd 7, a socket"; never a path or a peer
  std::uint64_t lock = 0;    // the futex word's address, if the kind is lock
  pid_t joined = 0;          // if the kind is join
  bool has_timeout = false;  // these two only for a futex
  bool is_shared = false;    // not private, so other processes may use it
  std::uint64_t address = 0;  // of the lock, or else the futex word; 0 for a join
  bool has_no_owner = false;  // it is surely a lock, but one that records no owner
  bool is_file_lock = false;

  [[nodiscard]] bool is_for_lock() const { return lock != 0 || is_file_lock; }
  bool operator==(const Wait&) const = default;
};

struct LockHolder {
  enum class Kind : std::uint8_t {
    kUnknown,
    kNobody,
    kThread,
    kNotInProcess,
    kProcess,   // of a file lock, in the target; `tid` is its pid
    kOutsider,  // the same, outside the target; `tid` is 0 if the caller may not see it
  };

  Kind kind = Kind::kUnknown;
  pid_t tid = 0;
  std::string name;      // of a process, if it may be told
  bool is_sole = false;  // no other process is expected to release it

  [[nodiscard]] bool is_process() const {
    return kind == Kind::kProcess || kind == Kind::kOutsider;
  }
  // Such as: process 812 "flock"
  [[nodiscard]] std::string process_text() const;
  bool operator==(const LockHolder&) const = default;
};

class WaitInspector {
 public:
  explicit WaitInspector(std::shared_ptr<const ProcessView> process)
      : process_(process), ids_(std::move(process)) {}

  Wait describe(const BlockedAt& blocked, const Memory& memory);

  // Names a holder only if the memory around the futex word matches a known lock layout.
  LockHolder holder_of(const Wait& wait, const Memory& memory);

 private:
  void describe_futex(const BlockedAt& blocked, const Memory& memory, Wait& wait);

  std::shared_ptr<const ProcessView> process_;
  ThreadIds ids_;
};

}  // namespace profpack
