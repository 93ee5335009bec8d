// Deadlocks and stuck lock waits: found in a thread dump, and confirmed by reading them again.
#pragma once

#include <stop_token>
#include <vector>

#include "collectors/target/process_tree.h"
#include "collectors/threads/view_reader.h"

namespace profpack {

struct Stall {
  enum class Kind : std::uint8_t {
    kCycle,      // each of `threads` waits for the next, and the last for the first
    kAbandoned,  // all of them wait for one lock, whose owner is gone
    kHeld,       // all of them wait for one lock, which may yet be released
    kUnowned,    // the same, but the lock records no owner
    kFileLock,   // all of them wait for file locks of one process
  };

  Kind kind;
  std::vector<DumpedThread> threads;
  std::optional<DumpedThread> holder;  // of a held lock, if it is known; of an unowned one, a guess
  std::size_t threads_behind = 0;      // others that wait for these, even indirectly
  Duration length{};                   // for how long it was observed
  Duration stood{};                    // for how long none of `threads` has run, if that is known
  bool may_be_idle = false;            // the holder waits for work, and the rest for their turn
  bool is_doubtful = false;  // the cycle has a file lock, which a thread outside it might release

  [[nodiscard]] bool can_time_out() const;
};

// With no owner to go by, a wait for a lock is taken for a stall once it has lasted this long.
inline constexpr Duration kNoProgressAfter = 2s;

// From the dump's wait graph alone. That is enough for a snapshot, but not for a live process,
// whose threads were read at different moments.
std::vector<Stall> stalls_in(const std::vector<DumpedThread>& dump);

// Those that are still there when the tree is read again. Returns at once if the dump shows none.
std::vector<Stall> find_stalls(const ProcessTree& tree, const std::vector<DumpedThread>& dump,
                               const std::stop_token& stop);

}  // namespace profpack
