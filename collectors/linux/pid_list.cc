// The kernel gives out pids in order, and tells the last one. So between two listings of /proc,
// only the numbers that were given out meanwhile need a look.
#include "collectors/linux/pid_list.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <ctime>
#include <mutex>

#include "collectors/base/clock.h"
#include "collectors/base/io.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

// It bounds the delay for a process that was given a pid out of order, as by CRIU.
constexpr Duration kLongestBetweenListings = 2s;
constexpr pid_t kMostLooks = 256;
// A fork takes its pid a little before the child can be seen, so the newest get another look.
constexpr pid_t kNewest = 16;

// 0 if it is unknown. lxcfs puts a file of its own there, which is seconds behind.
pid_t last_pid() {
  const UniqueFd file = open_for_reading(AT_FDCWD, "/proc/loadavg", 0);
  struct statfs system{};
  if (!file || fstatfs(file.get(), &system) != 0 || system.f_type != PROC_SUPER_MAGIC) return 0;
  const std::string text = read_start(file, 128);
  return parse_number<pid_t>(trimmed(std::string_view{text}.substr(text.rfind(' ') + 1)))
      .value_or(0);
}

// Threads take their ids from the same numbers, but only a process has this clock.
bool is_process(pid_t pid) {
  clockid_t clock = 0;
  return clock_getcpuclockid(pid, &clock) == 0;
}

class PidList {
 public:
  std::vector<pid_t> read() {
    const std::scoped_lock lock{mutex_};
    const pid_t last = last_pid();
    const auto now = Clock::now();
    if (last == 0 || last < last_ || last - last_ > kMostLooks || now >= next_listing_) {
      pids_ = list_numbers_at(AT_FDCWD, "/proc");
      std::ranges::sort(pids_);
      next_listing_ = now + kLongestBetweenListings;
    } else {
      for (pid_t pid = std::max(last_ - kNewest, 1); pid <= last; ++pid) look_at(pid);
      // A number must leave the list before it is given out again, or its new process is no news.
      std::erase_if(pids_, [&](pid_t pid) {
        return pid > last && pid <= last + kMostLooks && !is_process(pid);
      });
    }
    last_ = last;
    return pids_;
  }

 private:
  void look_at(pid_t pid) {
    const auto place = std::ranges::lower_bound(pids_, pid);
    const bool is_listed = place != pids_.end() && *place == pid;
    const bool exists = is_process(pid);
    if (exists && !is_listed) pids_.insert(place, pid);
    if (is_listed && !exists) pids_.erase(place);
  }

  std::mutex mutex_;
  std::vector<pid_t> pids_;  // sorted
  pid_t last_ = 0;
  Clock::time_point next_listing_;
};

}  // namespace

std::vector<pid_t> list_pids() {
  static auto* const list = new PidList;  // a stuck collector's thread may outlive `main`
  return list->read();
}

}  // namespace profpack
