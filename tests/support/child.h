// Real child processes for tests. Every wait has a deadline, and no child outlives its owner.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "collectors/base/io.h"

namespace profpack::test {

using Arguments = std::vector<std::string>;
Arguments operator+(Arguments left, const Arguments& right);

// Imitates a locked-down host for one child.
struct Confinement {
  bool as_ordinary_user = false;  // nobody, if the tests run as root
  uid_t user = 65'534;
  std::vector<int> refused_syscalls;
  std::map<int, rlim_t> limits;
  bool on_terminal = false;    // all three streams, which then read as standard output
  bool on_old_kernel = false;  // as far as uname tells
};

struct Result {
  int status = -1;  // the exit status, or minus the signal
  std::string out;
  std::string err;
};

class Child {
 public:
  // Runs in the current test's folder, as the leader of a process group.
  explicit Child(const Arguments& arguments, const Confinement& confinement = {});
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] std::string id() const { return std::to_string(pid_); }

  void send(const std::string& text) const;
  void signal(int number) const;

  // Consumes its output up to and including `text`, and returns that.
  std::string read_until(const std::string& text);

  // For the programs in targets/: waits for "ready", and keeps the facts told before it.
  void await_ready();
  void command(const std::string& line);
  [[nodiscard]] double fact(const std::string& name) const { return facts_.at(name); }

  // Closes its input, and waits for its end.
  Result finish();

 private:
  bool read_more();

  pid_t pid_ = -1;
  bool is_reaped_ = false;
  UniqueFd in_;
  UniqueFd out_;
  UniqueFd err_;
  std::string unread_;
  std::map<std::string, double> facts_;
};

Result run(const Arguments& arguments, const Confinement& confinement = {});

// For states that no event announces, such as one in /proc. Throws at the deadline.
void wait_until(const std::string& what, const std::function<bool()>& holds);

}  // namespace profpack::test
