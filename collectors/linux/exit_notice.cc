#include "collectors/linux/exit_notice.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <array>

namespace profpack {
namespace {

// PIDFD_GET_INFO, which the distribution's headers may not have yet.
struct PidfdInfo {
  static constexpr std::uint64_t kExit = 1 << 3;

  std::uint64_t mask = kExit;
  std::uint64_t cgroup_id = 0;
  std::array<std::uint32_t, 11> ids{};
  std::int32_t wait_status = 0;
};
constexpr unsigned long kGetPidfdInfo = _IOWR(0xFF, 11, PidfdInfo);

}  // namespace

ExitNotice::ExitNotice(std::shared_ptr<const Process> process)
    : process_(std::move(process)),
      pidfd_(static_cast<int>(syscall(SYS_pidfd_open, process_->pid(), 0))),
      wake_(eventfd(0, EFD_CLOEXEC)),
      may_see_status_(process_->open_file("maps", O_RDONLY)) {
  if (!process_->thread_stat(process_->pid())) pidfd_ = {};  // the pid may be another's by now
}

bool ExitNotice::await(Duration limit, const std::stop_token& stop) const {
  const std::stop_callback on_stop{stop, [this] { eventfd_write(wake_.get(), 1); }};
  std::array<pollfd, 2> watched{{{pidfd_.get(), POLLIN}, {wake_.get(), POLLIN}}};
  poll(watched.data(), watched.size(), static_cast<int>(limit / 1ms));
  return pidfd_ ? watched[0].revents != 0 : process_->has_ended();
}

std::optional<int> ExitNotice::wait_status() const {
  // A zombie has it as the 52nd field, which reads as 0 to those who may not inspect the process.
  const std::string stat = process_->read("stat");
  if (!stat.empty() && may_see_status_) {
    std::string_view fields = std::string_view{stat}.substr(stat.rfind(')') + 1);
    for (int field = 3; field < 52; ++field) take_word(fields);
    return parse_number<int>(take_word(fields));
  }
  PidfdInfo info;
  const bool is_known =
      ioctl(pidfd_.get(), kGetPidfdInfo, &info) == 0 && (info.mask & PidfdInfo::kExit) != 0;
  return is_known ? std::optional{info.wait_status} : std::nullopt;
}

}  // namespace profpack
