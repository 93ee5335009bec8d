#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collectors/base/io.h"
#include "collectors/linux/proc_text.h"
#include "collectors/view/process_view.h"

namespace profpack {

// One process, seen through its folder in /proc. It never comes to mean another process that reuses
// the pid: the folder stays open or, where descriptors are scarce, is opened for each use and
// known by the start time. Any read may fail, since the process may end.
class Process final : public ProcessView {
 public:
  // The folder's descriptor for as long as this lives, or -1 if the process has gone.
  class Folder {
   public:
    explicit Folder(int held) : fd_(held) {}
    explicit Folder(UniqueFd opened) : fd_(opened.get()), opened_(std::move(opened)) {}

    operator int() const { return fd_; }  // NOLINT(*-explicit-*): it is passed to the *at calls

   private:
    int fd_;
    UniqueFd opened_;
  };

  // Null if there is no such process.
  static std::shared_ptr<const Process> open(pid_t pid);
  // Stands for one that ended before it could be opened. Every read of it fails.
  static std::shared_ptr<const Process> gone(pid_t pid);

  Process(pid_t pid, UniqueFd folder) : pid_(pid), folder_(std::move(folder)) {}
  Process(pid_t pid, std::uint64_t start_ticks) : pid_(pid), start_ticks_(start_ticks) {}

  [[nodiscard]] pid_t pid() const override { return pid_; }
  [[nodiscard]] bool has_ended() const override;
  [[nodiscard]] std::vector<Mapping> mappings() const override;
  [[nodiscard]] std::unique_ptr<const Memory> open_memory(Access access) const override;
  [[nodiscard]] UniqueFd open_mapped(const Mapping& mapping) const override;
  [[nodiscard]] std::optional<std::string> descriptor_link(int fd) const override;
  [[nodiscard]] std::vector<pid_t> threads() const override;
  [[nodiscard]] int thread_count() const override { return main_thread().thread_count; }
  [[nodiscard]] std::optional<ThreadState> thread(pid_t tid) const override;
  [[nodiscard]] bool has_run_since(pid_t tid, const ThreadState& earlier) const override;
  [[nodiscard]] std::optional<pid_t> inner_id(pid_t tid) const override;

  [[nodiscard]] Folder folder() const;
  [[nodiscard]] std::optional<TaskStat> stat() const;
  [[nodiscard]] std::optional<TaskStatus> status() const;
  [[nodiscard]] std::optional<Credentials> credentials() const;
  [[nodiscard]] bool is_fork() const { return main_thread().is_fork; }
  [[nodiscard]] std::uint64_t image_mark() const { return main_thread().image_mark; }

  [[nodiscard]] std::optional<std::string> read_thread(pid_t tid, std::string_view file) const;
  [[nodiscard]] std::optional<TaskStat> thread_stat(pid_t tid) const;
  [[nodiscard]] std::optional<TaskStatus> thread_status(pid_t tid) const;

  // Where to find "maps", "mem", "fd", "root" or "exe". Once the main thread has left, only the
  // other threads' folders have them.
  [[nodiscard]] std::string path_of(std::string_view file) const;
  [[nodiscard]] UniqueFd open_file(std::string_view file, int flags) const;

 private:
  [[nodiscard]] TaskStat main_thread() const { return thread_stat(pid()).value_or(TaskStat{}); }

  pid_t pid_;
  UniqueFd folder_;
  std::uint64_t start_ticks_ = 0;  // if there is no folder
};

bool is_mapped_file(const UniqueFd& file, const Mapping& mapping);

// An empty filter passes every process.
using ProcessFilter = std::function<bool(const Process&)>;

}  // namespace profpack
