#pragma once

#include <sys/types.h>

#include <functional>

#include "collectors/base/io.h"

namespace profpack {

// Makes signals to `profpack run` act on its command as if profpack were not in between.
//
// The command shares profpack's process group, so what is sent to the group, such as Ctrl-C,
// reaches it already and must not be passed on a second time. Nothing in a signal says how it was
// sent. So a witness, an idle process in the same group, is asked whether it got the signal too.
class SignalRelay {
 public:
  // Blocks the signals. Make it while this process has one thread.
  explicit SignalRelay(pid_t command);
  SignalRelay(const SignalRelay&) = delete;
  SignalRelay& operator=(const SignalRelay&) = delete;
  ~SignalRelay();

  // Readable when there is something to relay.
  [[nodiscard]] int descriptor() const { return arrivals_.get(); }

  // Passes on the signals that wait, and follows the command into a job-control stop.
  // False once the command has ended; it is left for the caller to reap.
  // The signal `kept` is profpack's own, and goes to `on_kept` instead.
  [[nodiscard]] bool relay(int kept, const std::function<void(int)>& on_kept) const;

 private:
  [[nodiscard]] bool reached_the_group(int signal) const;

  pid_t command_;
  pid_t witness_;
  UniqueFd witness_line_;
  UniqueFd arrivals_;
};

// Ends this process as the command ended: by the same signal, or else returns its exit status.
int exit_like(int wait_status);

}  // namespace profpack
