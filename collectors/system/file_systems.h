// How much room is left where a target writes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collectors/system/cgroup_facts.h"
#include "collectors/target/process_tree.h"

namespace profpack {

struct ProcessFacts;

struct FileSystem {
  struct Room {
    Use bytes;  // as df counts: the limit leaves out what is reserved for root
    Use inodes;
    std::uint64_t reserved_bytes = 0;
  };

  ProcessLabel label;  // of the first process that writes to it
  bool is_written_by_root = false;
  int descriptor = -1;  // one by which that process does
  std::string type;
  std::string device;       // such as "254:1"
  std::string mount_point;  // which no bundle has without --with-data
  std::uint64_t open_deleted_files = 0;
  std::optional<Room> room;  // empty if it did not answer in time
};

// Those on which these processes have a file open for writing. One that hangs is left behind.
std::vector<FileSystem> written_file_systems(const ProcessTree& tree,
                                             const std::vector<ProcessFacts>& processes);

struct Mount {
  std::string device;
  std::string point;
  std::string type;
};

// From the text of /proc/PID/mountinfo.
std::optional<Mount> find_mount(std::string_view mountinfo, std::uint64_t id);

}  // namespace profpack
