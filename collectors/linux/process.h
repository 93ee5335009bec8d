// collectors/linux: the kernel's interfaces to a live process: /proc, cgroups, perf events, ptrace.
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

// A live process, read through /proc. A later process with the same pid is never mistaken for it:
// its folder stays open or, if descriptors are scarce, is checked by start time on each use.
class Process final : public ProcessView {
 public:
  // A descriptor of /proc/PID, valid while this object lives. -1 if the process is gone.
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
  // A placeholder for a process that ended before it could be opened. Every read fails.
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
  [[nodiscard]] std::string read(const std::string& path) const;  // empty on failure
  [[nodiscard]] std::optional<TaskStat> stat() const;
  [[nodiscard]] std::optional<TaskStatus> status() const;
  [[nodiscard]] std::optional<Credentials> credentials() const;
  [[nodiscard]] bool is_fork() const { return main_thread().is_fork; }
  [[nodiscard]] std::uint64_t image_mark() const { return main_thread().image_mark; }

  [[nodiscard]] std::optional<std::string> read_thread(pid_t tid, std::string_view file) const;
  [[nodiscard]] std::optional<TaskStat> thread_stat(pid_t tid) const;
  [[nodiscard]] std::optional<TaskStatus> thread_status(pid_t tid) const;

  // The relative path of "maps", "mem", "fd", "root" or "exe". Once the main thread has exited,
  // only the other threads' folders have these.
  [[nodiscard]] std::string path_of(std::string_view file) const;
  [[nodiscard]] UniqueFd open_file(std::string_view file, int flags) const;

 private:
  [[nodiscard]] TaskStat main_thread() const { return thread_stat(pid()).value_or(TaskStat{}); }

  pid_t pid_;
  UniqueFd folder_;
  std::uint64_t start_ticks_ = 0;  // if there is no folder
};

// A thread's state and count of sleeps, to tell later whether it has woken. Reading them takes no
// lock of the target's, so it works even where reading a stack would hang.
struct ThreadMark {
  static std::optional<ThreadMark> of(const Process& process, pid_t tid) {
    const auto stat = process.thread_stat(tid);
    const auto status = process.thread_status(tid);
    if (!stat || !status) return std::nullopt;
    return ThreadMark{Clock::now(), stat->name, stat->state, status->voluntary_switches};
  }

  Clock::time_point time;
  std::string name;
  char state = '?';
  std::uint64_t sleeps = 0;

  // A thread that woke and went back to sleep has a higher count.
  [[nodiscard]] bool is_same_sleep_as(const ThreadMark& earlier) const {
    return state != 'R' && state == earlier.state && sleeps == earlier.sleeps;
  }
};

// `version` is such as "5.10".
bool kernel_is_at_least(const char* version);

bool is_mapped_file(const UniqueFd& file, const Mapping& mapping);

// An empty filter passes every process.
using ProcessFilter = std::function<bool(const Process&)>;

}  // namespace profpack
