#pragma once

#include <optional>

#include "collectors/linux/process.h"

namespace profpack {

// The socket on which a process and its descendants call when they crash. region/crash_layout.h has
// the protocol. Anyone may connect, so a call proves nothing.
class CrashListener {
 public:
  struct Call {
    pid_t pid = 0;
    UniqueFd line;  // the process waits until this is closed
  };

  // Throws if it cannot listen, as when too many others watch the same process.
  explicit CrashListener(const Process& watched);

  // Sleeps until the next call. Empty once `shut` was called and those before it are taken.
  [[nodiscard]] std::optional<Call> await() const;

  // Thread-safe.
  void shut() const;

 private:
  UniqueFd socket_;
};

}  // namespace profpack
