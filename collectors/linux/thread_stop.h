// Briefly stops one running thread with ptrace. This is only done on request, because the target
// can notice it: see docs/safety.md.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <cstdint>
#include <functional>
#include <mutex>

#include "collectors/base/clock.h"
#include "collectors/base/obstacle.h"
#include "collectors/linux/process.h"
#include "collectors/unwind/registers.h"

namespace profpack {

struct StoppedThread {
  unwind::Registers registers;
  long interrupted_syscall;  // the call that it will restart; -1 if it was in user code
};

// The kernel's internal ERESTART* results. If a signal handler runs, the call fails instead of
// restarting; with this one, ERESTARTSYS, only if the handler lacks SA_RESTART.
inline constexpr long kRestartByAction = -512;
inline bool will_restart(long result) { return result >= -516 && result <= kRestartByAction; }

// For a tracer that has set PTRACE_O_TRACESYSGOOD.
inline bool is_syscall_stop(const siginfo_t& info) {
  return info.si_signo == SIGTRAP && info.si_code == (SIGTRAP | 0x80);
}

inline constexpr const char* kStopRemedy = "give --stop, which can cut the target's writes short";

enum class StopOutcome : std::uint8_t { kStopped, kForbidden, kRefused, kTimedOut, kNotNow };

// Ctrl-Z suspends all of profpack. During a ptrace stop, that would leave the target's thread
// stopped until `fg`. So job-control signals are deferred until no stop is in progress.
// This installs the handlers. Call it well before the first stop, so that no signal is in flight.
void handle_job_control();

// Hold one during each stop. The constructor waits if a suspension is pending.
class SuspensionDelay {
 public:
  SuspensionDelay();
  ~SuspensionDelay();
  SuspensionDelay(const SuspensionDelay&) = delete;
  SuspensionDelay& operator=(const SuspensionDelay&) = delete;
};

// Makes the stops of one capture, and counts them. Thread-safe.
class ThreadStopper {
 public:
  struct Tally {
    std::uint32_t count = 0;
    Duration longest{};
  };

  explicit ThreadStopper(bool is_allowed);

  // Calls `inspect` while the thread stands still. If profpack dies meanwhile, the thread runs on.
  StopOutcome while_stopped(pid_t tid, const std::function<void(const StoppedThread&)>& inspect);

  // The same without --stop, for a stop that another option implies, such as --inject.
  StopOutcome stop_on_request(pid_t tid, const std::function<void(const StoppedThread&)>& inspect);

  // Records the whole delay of a thread that was kept from its work for longer than its stop.
  void lengthen_pause(Duration pause);

  [[nodiscard]] bool is_allowed() const { return is_allowed_; }
  [[nodiscard]] Tally tally() const;

 private:
  bool is_allowed_;
  mutable std::mutex mutex_;
  Tally tally_;
};

// Why the process cannot be stopped, and why ptrace cannot be called at all. Neither stops it.
std::optional<Obstacle> check_ptrace(const Process& process);
std::optional<Obstacle> check_ptrace_call();

}  // namespace profpack
