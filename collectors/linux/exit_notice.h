#pragma once

#include <memory>
#include <optional>
#include <stop_token>

#include "collectors/base/clock.h"
#include "collectors/linux/process.h"

namespace profpack {

// Learns when and how a process ends, without being its parent.
class ExitNotice {
 public:
  explicit ExitNotice(std::shared_ptr<const Process> process);

  // Sleeps until the process ends, the time is up, or `stop`. True if it has ended.
  [[nodiscard]] bool await(Duration limit, const std::stop_token& stop) const;

  // As wait() gives it. Before Linux 6.15 it is lost once the parent has reaped the process.
  [[nodiscard]] std::optional<int> wait_status() const;

 private:
  std::shared_ptr<const Process> process_;
  UniqueFd pidfd_;  // invalid where the kernel or a sandbox refuses
  UniqueFd wake_;
  bool may_see_status_;
};

}  // namespace profpack
