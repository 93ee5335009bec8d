#pragma once

#include <map>
#include <optional>

#include "collectors/linux/process.h"

namespace profpack {

// Tells how long a thread has slept, from the scheduler's note of when it last ran. Each CPU keeps
// that time by a clock of its own, which leaves out interrupts and stolen time. So the calling
// thread visits that CPU, once, to read the same clock.
class SchedulerClock {
 public:
  // Zero if the kernel does not say, or the caller may not run on that CPU.
  Duration asleep_for(const Process& process, pid_t tid);

 private:
  std::map<int, std::optional<Duration>> now_;  // by CPU
};

}  // namespace profpack
