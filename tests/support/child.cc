#include "child.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pty.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <utmp.h>

#include <array>
#include <csignal>
#include <sstream>
#include <thread>

#include "collectors/base/clock.h"

namespace profpack::test {
namespace {

constexpr Duration kDeadline = 60s;

std::pair<UniqueFd, UniqueFd> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("pipe");
  return {UniqueFd{ends[0]}, UniqueFd{ends[1]}};
}

bool refuse(const std::vector<int>& syscalls) {
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const int number : syscalls) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<unsigned>(number), 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

bool confine(const Confinement& confinement) {
  for (const auto& [resource, value] : confinement.limits) {
    const rlimit limit{value, value};
    if (setrlimit(resource, &limit) != 0) return false;
  }
  if (confinement.as_ordinary_user && geteuid() == 0 &&
      (setgroups(0, nullptr) != 0 || setgid(confinement.user) != 0 ||
       setuid(confinement.user) != 0)) {
    return false;
  }
  // qemu-user has no seccomp, and no perf events either.
  if (confinement.refused_syscalls == std::vector<int>{SYS_perf_event_open} &&
      syscall(SYS_perf_event_open, nullptr, 0, 0, 0, 0) == -1 && errno == ENOSYS) {
    return true;
  }
  return confinement.refused_syscalls.empty() || refuse(confinement.refused_syscalls);
}

[[noreturn]] void become(const Arguments& arguments, const Confinement& confinement) {
  closefrom(STDERR_FILENO + 1);
  for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
  std::vector<char*> pointers;
  for (const std::string& argument : arguments) {
    pointers.push_back(const_cast<char*>(argument.c_str()));
  }
  pointers.push_back(nullptr);
  if (confinement.on_old_kernel) personality(UNAME26);
  if (confine(confinement)) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);  // on a host with Yama
    execvp(pointers.front(), pointers.data());
  }
  std::perror(pointers.front());
  _exit(125);
}

}  // namespace

Arguments operator+(Arguments left, const Arguments& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

Child::Child(const Arguments& arguments, const Confinement& confinement)
    : err_(memfd_create("stderr", MFD_CLOEXEC)) {
  auto [child_in, in] = make_pipe();
  auto [out, child_out] = make_pipe();
  int terminal = -1;
  pid_ = confinement.on_terminal ? forkpty(&terminal, nullptr, nullptr, nullptr) : fork();
  if (pid_ < 0) throw_errno("fork");
  if (pid_ == 0) {
    if (!confinement.on_terminal) {
      setpgid(0, 0);
      dup2(child_in.get(), STDIN_FILENO);
      dup2(child_out.get(), STDOUT_FILENO);
      dup2(err_.get(), STDERR_FILENO);
    }
    become(arguments, confinement);
  }
  in_ = confinement.on_terminal ? UniqueFd{dup(terminal)} : std::move(in);
  out_ = confinement.on_terminal ? UniqueFd{terminal} : std::move(out);
}

Child::~Child() {
  if (is_reaped_) return;
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Child::send(const std::string& text) const {
  if (write(in_.get(), text.data(), text.size()) < 0) throw_errno("write to a child");
}

void Child::signal(int number) const { kill(pid_, number); }

bool Child::read_more() {
  pollfd readable{out_.get(), POLLIN};
  if (poll(&readable, 1, static_cast<int>(kDeadline / 1ms)) == 0) {
    throw std::runtime_error{"a child is silent after: " + unread_};
  }
  std::array<char, 65'536> buffer;
  const ssize_t count = read(out_.get(), buffer.data(), buffer.size());
  if (count > 0) unread_.append(buffer.data(), count);
  return count > 0;
}

std::string Child::read_until(const std::string& text) {
  while (unread_.find(text) == std::string::npos) {
    if (read_more()) continue;
    const Result result = finish();
    throw std::runtime_error{"a child ended with " + std::to_string(result.status) + " before '" +
                             text + "': " + result.out + result.err};
  }
  std::string head = unread_.substr(0, unread_.find(text) + text.size());
  unread_.erase(0, head.size());
  return head;
}

void Child::await_ready() {
  std::istringstream lines{read_until("ready\n")};
  double value = 0;
  for (std::string name; lines >> name >> value;) facts_[name] = value;
}

void Child::command(const std::string& line) {
  send(line + "\n");
  await_ready();
}

Result Child::finish() {
  in_ = {};
  while (read_more()) {
  }
  int status = 0;
  wait_until("a child's end", [&] { return waitpid(pid_, &status, WNOHANG) == pid_; });
  is_reaped_ = true;
  return {WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status), std::move(unread_),
          read_file_at(AT_FDCWD, "/proc/self/fd/" + std::to_string(err_.get())).value_or("")};
}

Result run(const Arguments& arguments, const Confinement& confinement) {
  return Child{arguments, confinement}.finish();
}

void wait_until(const std::string& what, const std::function<bool()>& holds) {
  for (const auto deadline = Clock::now() + kDeadline; !holds(); std::this_thread::sleep_for(1ms)) {
    if (Clock::now() > deadline) throw std::runtime_error{"gave up waiting for " + what};
  }
}

}  // namespace profpack::test
