// Ctrl-Z suspends all of profpack. During a ptrace stop, that would leave the target's thread
// stopped until `fg`. So job-control signals are deferred until no stop is in progress.
#pragma once

namespace profpack {

// Installs the handlers. Call it well before the first stop, so that no signal is in flight.
void handle_job_control();

// Hold one during each stop. The constructor waits if a suspension is pending.
class SuspensionDelay {
 public:
  SuspensionDelay();
  ~SuspensionDelay();
  SuspensionDelay(const SuspensionDelay&) = delete;
  SuspensionDelay& operator=(const SuspensionDelay&) = delete;
};

}  // namespace profpack
