// File locks, as /proc/locks and /proc/PID/fdinfo list them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string_view>
#include <vector>

namespace profpack {

struct FileLock {
  enum class Type : std::uint8_t { kFlock, kPosix, kOfd };

  Type type = Type::kFlock;
  bool is_exclusive = false;
  // The process that took it. A flock outlives that one in any that inherited the descriptor. It is
  // -1 for an OFD lock, and 0 for a process that this pid namespace does not have.
  pid_t pid = 0;
  dev_t device = 0;
  ino_t inode = 0;
  std::uint64_t first_byte = 0;
  std::uint64_t last_byte = UINT64_MAX;

  // Whether two owners cannot have the two at once.
  [[nodiscard]] bool conflicts_with(const FileLock& other) const;
  bool operator==(const FileLock&) const = default;
};

// Those that are held: no waiter, and no lease.
std::vector<FileLock> parse_file_locks(std::string_view text);

// The first few thousand of the host's. Each read of /proc/locks holds up every locking call on the
// host while the kernel walks the list from its start, so the rest are not asked for.
std::vector<FileLock> first_file_locks_of_host();

}  // namespace profpack
