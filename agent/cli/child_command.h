#pragma once

#include <sys/types.h>

#include <atomic>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "collectors/base/io.h"

namespace profpack {

// Becomes the command. Returns only if that fails, with the message printed and a shell's status.
int exec_command(const std::vector<std::string>& command,
                 const std::vector<std::string>& environment);

// A command in a child process that waits just before its exec, so that sampling can start first.
// Make it while this process has one thread and still has the signal state that it inherited.
class ChildCommand {
 public:
  ChildCommand(const std::vector<std::string>& command,
               const std::vector<std::string>& environment);

  [[nodiscard]] pid_t pid() const { return pid_; }

  // Lets it exec, and waits until it has. Later calls do nothing.
  void release();

  // Waits until another thread has called `release`.
  void await_release(const std::stop_token& stop) const;

  // After `release`: whether the exec failed, in which case the child has said why.
  [[nodiscard]] bool failed_to_start();

  // Reaps it, and returns a wait status.
  [[nodiscard]] int wait() const;

 private:
  pid_t pid_;
  UniqueFd line_;
  std::once_flag released_;
  std::atomic<bool> is_released_ = false;
  bool failed_to_start_ = false;
};

// The file that the PATH gives for a command's name, or the name itself.
std::string path_of_command(const std::string& program);

}  // namespace profpack
