// Parsers for the text files of /proc. The target chooses the names in them, which may be any
// bytes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collectors/base/clock.h"
#include "collectors/base/text.h"
#include "collectors/view/process_view.h"

namespace profpack {

// /proc/PID/stat, or one thread's.
struct TaskStat {
  std::string name;
  char state = '?';
  pid_t parent = 0;
  bool is_kernel_thread = false;
  bool is_fork = false;        // it was forked, and has not called exec since
  bool ends_silently = false;  // its parent gets no SIGCHLD
  bool has_reaped_children = false;
  Duration user_time{};
  Duration system_time{};
  Duration reaped_children_time{};
  int thread_count = 0;
  std::int64_t resident_bytes = 0;
  std::uint64_t start_ticks = 0;
  std::uint64_t image_mark = 0;  // changes with an exec; 0 if the task has no memory

  [[nodiscard]] bool is_zombie() const { return state == 'Z' || state == 'X'; }
  // A main thread that has exited is a zombie while the other threads run on.
  [[nodiscard]] bool process_has_ended() const { return is_zombie() && thread_count <= 1; }
};
std::optional<TaskStat> parse_stat(std::string_view text);
std::chrono::system_clock::time_point process_start_time(std::uint64_t start_ticks);

// A thread's schedstat.
struct RunCounts {
  Duration running{};
  Duration queued{};
  std::int64_t runs = 0;
};
RunCounts parse_schedstat(std::string_view text);

// From /proc/stat: the steal time of all CPUs together.
Duration parse_stolen_time(std::string_view text);

// A task's users, groups and capabilities.
struct Credentials {
  uid_t user = 0;  // the effective one
  gid_t group = 0;
  std::vector<gid_t> groups;
  bool has_one_user = false;       // its real, saved and file-system users equal `user`
  std::uint64_t capabilities = 0;  // the permitted ones
  std::uint64_t ambient_capabilities = 0;
  bool is_dumpable = false;  // not in the text; Process::credentials fills it in
};

// /proc/PID/status, or one thread's.
struct TaskStatus {
  pid_t process = 0;
  pid_t inner_id = 0;  // in the task's own pid namespace
  pid_t tracer = 0;
  std::uint64_t blocked_signals = 0;
  std::uint64_t caught_signals = 0;
  std::uint64_t voluntary_switches = 0;
  std::uint64_t seccomp_mode = 0;  // 0 is off, 1 strict, and 2 a filter
  std::uint64_t seccomp_filters = 0;
  Credentials credentials;
};
TaskStatus parse_status(std::string_view text);

inline bool has_signal(std::uint64_t set, int signal) { return (set >> (signal - 1) & 1) != 0; }

std::vector<Mapping> parse_maps(std::string_view text);
std::string_view without_deleted_suffix(std::string_view path);

// /proc/PID/task/TID/syscall. Empty for a thread that is running or runnable.
std::optional<BlockedAt> parse_syscall(std::string_view text);

}  // namespace profpack
