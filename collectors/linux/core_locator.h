// Whether and where the kernel writes a process's core. It changes no setting.
#pragma once

#include <string>

#include "collectors/linux/file_root.h"

namespace profpack {

class CoreLocator {
 public:
  // The host's part.
  struct Settings {
    std::string pattern;  // kernel.core_pattern
    bool appends_pid = false;
    bool dumps_setuid = false;
    std::string systemd_folder = "/var/lib/systemd/coredump";

    static Settings current();
  };

  struct Core {
    UniqueFd file;        // invalid if there is none that may be read
    std::string account;  // in words: whether and where it was written
  };

  // Call it while the process lives, since its limit, folder and root end with it.
  explicit CoreLocator(std::shared_ptr<const Process> process,
                       Settings settings = Settings::current());

  // Reads those again, unless that was done in the last seconds. A server changes them as it
  // starts.
  void refresh();

  // For a process that is dying or has died of a signal that dumps core. Waits up to `patience` for
  // systemd-coredump. The target's user can write the file, so its contents are untrusted.
  [[nodiscard]] Core find(Duration patience = {}) const;

  [[nodiscard]] const std::shared_ptr<const FileRoot>& files() const { return files_; }

 private:
  [[nodiscard]] std::string expanded_pattern() const;
  [[nodiscard]] bool is_fresh(const UniqueFd& file, uid_t owner) const;
  [[nodiscard]] std::optional<std::string> why_none() const;
  [[nodiscard]] Core find_file() const;
  [[nodiscard]] Core find_in_systemd(Duration patience) const;

  std::shared_ptr<const Process> process_;
  Settings settings_;
  std::shared_ptr<const FileRoot> files_;
  UniqueFd root_;
  std::string folder_;
  std::string name_;
  uid_t real_user_ = 0;
  bool is_limit_zero_ = false;
  std::chrono::system_clock::time_point seen_alive_;  // for the first time
  Clock::time_point read_at_ = Clock::now();
};

}  // namespace profpack
