#pragma once

#include <algorithm>
#include <ctime>
#include <utility>

#include "collectors/base/clock.h"

namespace profpack {

// Keeps repeated work to a share of a core, by a rest that is in proportion to its CPU time.
class Pace {
 public:
  explicit Pace(int rest_per_work) : rest_per_work_(rest_per_work) {}

  // The first round fills caches, so its cost says nothing of the later ones and is ignored.
  void measure(const auto& work) {
    const Duration before = own_cpu_time();
    work();
    cost_ = std::exchange(is_first_, false) ? 0ns : own_cpu_time() - before;
  }

  [[nodiscard]] Duration rest() const { return cost_ * rest_per_work_; }

 private:
  static Duration own_cpu_time() {
    timespec used{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * 1s + used.tv_nsec * 1ns;
  }

  int rest_per_work_;
  bool is_first_ = true;
  Duration cost_{};
};

}  // namespace profpack
