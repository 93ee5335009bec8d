#include "collectors/base/descriptor_shelf.h"

#include <linux/close_range.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <future>
#include <set>

#include "collectors/base/clock.h"

namespace profpack {
namespace {

constexpr unsigned kLastDescriptor = ~0U;

bool close_between(unsigned first, unsigned last, unsigned flags = 0) {
  return syscall(SYS_close_range, first, last, flags) == 0;
}

void hold(const std::stop_token& stop, const std::set<unsigned>& kept,
          std::promise<bool> has_them) {
  prctl(PR_SET_NAME, "shelf");
  if (!close_between(*kept.rbegin() + 1, kLastDescriptor, CLOSE_RANGE_UNSHARE)) {
    has_them.set_value(false);
    return;
  }
  // The new table is a copy, which must keep no pipe or lock of the agent's alive.
  unsigned next = 0;
  for (const unsigned fd : kept) {
    if (next < fd) close_between(next, fd - 1);
    next = fd + 1;
  }
  has_them.set_value(true);
  while (sleep_for(stop, 24h)) {
  }
  close_between(0, kLastDescriptor);  // a join may return before the thread's exit closes them
}

}  // namespace

bool DescriptorShelf::take(std::vector<UniqueFd>& descriptors) {
  if (descriptors.empty() || holders_.size() == kMaxBatches) return false;
  std::set<unsigned> numbers;
  for (const UniqueFd& fd : descriptors) numbers.insert(fd.get());
  std::promise<bool> promise;
  std::future<bool> has_them = promise.get_future();
  try {
    std::jthread holder{hold, std::move(numbers), std::move(promise)};
    if (!has_them.get()) return false;
    holders_.push_back(std::move(holder));
  } catch (const std::system_error&) {
    return false;  // no thread could be started
  }
  descriptors.clear();
  return true;
}

}  // namespace profpack
