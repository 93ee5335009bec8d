#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io.h"
#include "proc_text.h"

namespace profpack {

// One process, seen through its folder in /proc. The folder stays open, so this never comes to
// mean another process that reuses the pid. Any read may fail, since the process may end.
class Process {
 public:
  // Null if there is no such process.
  static std::shared_ptr<const Process> open(pid_t pid);

  Process(pid_t pid, UniqueFd folder) : pid_(pid), folder_(std::move(folder)) {}

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] int folder() const { return folder_.get(); }

  [[nodiscard]] std::optional<TaskStat> stat() const;
  [[nodiscard]] std::optional<TaskStatus> status() const;
  [[nodiscard]] std::optional<Credentials> credentials() const;
  [[nodiscard]] bool has_ended() const;
  [[nodiscard]] bool is_fork() const;  // and has not called exec

  [[nodiscard]] std::vector<pid_t> threads() const;
  [[nodiscard]] std::optional<std::string> read_thread(pid_t tid, std::string_view file) const;
  [[nodiscard]] std::optional<TaskStat> thread_stat(pid_t tid) const;
  [[nodiscard]] std::optional<TaskStatus> thread_status(pid_t tid) const;

  // Where to find "maps", "mem", "fd", "root" or "exe". Once the main thread has left, only the
  // other threads' folders have them.
  [[nodiscard]] std::string path_of(std::string_view file) const;
  [[nodiscard]] UniqueFd open_file(std::string_view file, int flags) const;

  // Empty if the process has ended or may not be read.
  [[nodiscard]] std::vector<Mapping> mappings() const;

 private:
  pid_t pid_;
  UniqueFd folder_;
};

// An empty filter passes every process.
using ProcessFilter = std::function<bool(const Process&)>;

}  // namespace profpack
