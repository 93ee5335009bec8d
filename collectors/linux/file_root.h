#pragma once

#include <memory>
#include <string>

#include "collectors/base/io.h"
#include "collectors/linux/process.h"

namespace profpack {

// The file system as a process sees it, which stays reachable after the process has ended. Paths
// are the target's choice, so an agent that is root opens them with the target's rights only.
// Processes with the same root share one descriptor.
class FileRoot {
 public:
  static std::shared_ptr<const FileRoot> of(const Process* process);

  struct Owner {
    Credentials credentials;
    pid_t pid = 0;
    pid_t inner_pid = 0;
    std::uint64_t start_ticks = 0;
  };

  FileRoot(UniqueFd root, std::string working_directory, Owner owner);

  [[nodiscard]] const Owner& owner() const { return owner_; }

  // The text of the process's /tmp/perf-<pid>.map. Empty if there is none, or if it is another
  // user's or was left by an earlier process with that pid.
  [[nodiscard]] std::string read_perf_map() const;

  // The first MiB of a file in the process's root. Empty if there is no such file.
  [[nodiscard]] std::string read_small_file(const std::string& path) const;

  // The regular file at `path` that `accept` takes. It tries the process's root and then the
  // agent's, because a file that was mapped before a chroot has a path in the latter.
  template <typename Accept>
  [[nodiscard]] UniqueFd find(const std::string& path, Accept accept) const {
    for (const bool inside : {true, false}) {
      UniqueFd file = open(path, inside);
      if (file && accept(file)) return file;
    }
    return {};
  }

 private:
  [[nodiscard]] UniqueFd open(const std::string& path, bool inside) const;

  bool has_root_;
  std::shared_ptr<const UniqueFd> root_;  // null if descriptors are scarce; then opened per use
  std::string working_directory_;
  Owner owner_;
};

}  // namespace profpack
