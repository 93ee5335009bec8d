// Ctrl-Z suspends all of profpack's threads, and one that has a target's thread stopped would keep
// it so until `fg`. So the signals of job control wait until no stop is under way.
#pragma once

namespace profpack {

// Call well before the first stop, so that no such signal is already on its way.
void handle_job_control();

// Held for the length of a stop. It waits if a suspension is due.
class SuspensionDelay {
 public:
  SuspensionDelay();
  ~SuspensionDelay();
  SuspensionDelay(const SuspensionDelay&) = delete;
  SuspensionDelay& operator=(const SuspensionDelay&) = delete;
};

}  // namespace profpack
