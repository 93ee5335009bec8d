#include "agent/cli/child_command.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "agent/cli/console.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

bool receive_byte(const UniqueFd& line) {
  char byte = 0;
  return TEMP_FAILURE_RETRY(read(line.get(), &byte, 1)) == 1;
}

void send_byte(const UniqueFd& line) { send(line.get(), "!", 1, MSG_NOSIGNAL); }

}  // namespace

int exec_command(const std::vector<std::string>& command,
                 const std::vector<std::string>& environment) {
  execvpe(command.front().c_str(), pointers_to(command).data(), pointers_to(environment).data());
  const int error = errno;
  print_message(fmt::format("cannot run {}: {}; check its name and permissions", command.front(),
                            error_text(error)));
  return error == ENOENT ? kNotFound : kCannotExecute;
}

ChildCommand::ChildCommand(const std::vector<std::string>& command,
                           const std::vector<std::string>& environment) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_errno("cannot start the command");
  }
  line_ = UniqueFd{ends[0]};
  const UniqueFd child_end{ends[1]};
  pid_ = fork();
  if (pid_ < 0) throw_errno("cannot start the command");
  if (pid_ > 0) {
    std::ignore = std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, the status would be lost
    return;
  }

  line_ = {};
  if (!receive_byte(child_end)) std::_Exit(EXIT_FAILURE);
  const int status = exec_command(command, environment);
  send_byte(child_end);
  std::_Exit(status);
}

void ChildCommand::release() {
  std::call_once(released_, [&] {
    send_byte(line_);
    failed_to_start_ = receive_byte(line_);  // a successful exec closes the line
    is_released_ = true;
  });
}

void ChildCommand::await_release(const std::stop_token& stop) const {
  while (!is_released_ && sleep_for(stop, 1ms)) {
  }
}

bool ChildCommand::failed_to_start() {
  release();
  return failed_to_start_;
}

int ChildCommand::wait() const {
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  return status;
}

std::string path_of_command(const std::string& program) {
  const char* variable = std::getenv("PATH");  // NOLINT(concurrency-mt-unsafe): nothing sets it
  std::string_view folders = variable != nullptr ? variable : "/bin:/usr/bin";
  while (program.find('/') == std::string::npos && !folders.empty()) {
    std::string path = fmt::format("{}/{}", take_word(folders, ":"), program);
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  return program;
}

}  // namespace profpack
