#include "collectors/linux/thread_mark.h"

namespace profpack {

std::optional<ThreadMark> ThreadMark::of(const Process& process, pid_t tid) {
  const auto stat = process.thread_stat(tid);
  const auto status = process.thread_status(tid);
  if (!stat || !status) return std::nullopt;
  return ThreadMark{Clock::now(), stat->name, stat->state, status->voluntary_switches};
}

}  // namespace profpack
