#pragma once

#include <csignal>
#include <functional>
#include <stop_token>
#include <thread>
#include <vector>

namespace profpack {

// Turns SIGINT, SIGTERM and SIGHUP into a cancel. A second SIGINT calls `abandon` and, if that
// returns true, exits. Make it before any other thread, so that they all block these signals.
class Interrupts {
 public:
  // Any of `others` that is not 0 goes to `on_other` instead.
  explicit Interrupts(std::function<bool()> abandon, const std::vector<int>& others = {},
                      std::function<void(int)> on_other = {});

  [[nodiscard]] std::stop_token cancel() const { return cancel_.get_token(); }

 private:
  std::stop_source cancel_;
  std::jthread listener_;
};

// Blocks those signals, so that they stay pending until an Interrupts is made. Returns their set.
sigset_t block_interrupts(const std::vector<int>& others = {});

// Makes the agent's own process fit for capturing: a closed pipe or a file size limit becomes an
// error instead of a death, and perf events get all the descriptors that the hard limit allows.
void prepare_agent_process();

}  // namespace profpack
