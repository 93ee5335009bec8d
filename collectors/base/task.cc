#include "collectors/base/task.h"

#include <sys/prctl.h>

#include <thread>

#include "collectors/base/units.h"

namespace profpack {

void start_thread(std::string name, std::function<void()> work) {
  std::thread{[name = std::move(name), work = std::move(work)] {
    prctl(PR_SET_NAME, name.c_str());
    work();
  }}.detach();
}

void Supervisor::check_time() {
  const auto now = Clock::now();
  if (!cancel_.stop_requested()) last_uncancelled_ = now;
  if (now - last_uncancelled_ > grace_) {
    throw Stuck{"still stuck " + exact_duration(grace_) + " after the cancel"};
  }
  if (now - start_ > limit_) throw Stuck{"stuck for " + exact_duration(limit_)};
}

}  // namespace profpack
