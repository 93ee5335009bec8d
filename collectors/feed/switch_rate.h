#pragma once

#include <optional>

#include "collectors/linux/proc_text.h"
#include "collectors/target/process_tree.h"

namespace profpack {

// A perf event on a thread costs it about a microsecond at each context switch. This tells when a
// tree's threads switch so often that they would feel that.
class SwitchRate {
 public:
  static constexpr Duration kFirstCheck = 10ms;

  // The remedy may have a cost of its own, which so many switches a second would outweigh.
  explicit SwitchRate(const ProcessTree& tree, int worth_of_remedy = 0);

  // Since the check before. It checks only now and then, however often it is asked.
  bool is_high();

 private:
  struct Counts {
    Duration running{};
    std::int64_t runs = 0;
    std::uint64_t sleeps = 0;
  };

  [[nodiscard]] Counts read() const;

  const ProcessTree& tree_;
  int least_per_second_;
  std::optional<Counts> counts_;
  Clock::time_point checked_at_;
  Duration rest_{};
  Pace pace_{2000};
};

}  // namespace profpack
