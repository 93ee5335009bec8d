#include "agent/cli/signal_relay.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <tuple>

namespace profpack {
namespace {

sigset_t only(int signal) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  return set;
}

// The witness process: for each signal asked about, says whether it is pending and consumes it.
[[noreturn]] void be_witness(int line) {
  prctl(PR_SET_NAME, "signal-witness");  // or `pkill profpack` would look like a group's signal
  dup2(line, STDIN_FILENO);
  closefrom(STDIN_FILENO + 1);
  for (int signal = 0; TEMP_FAILURE_RETRY(read(STDIN_FILENO, &signal, sizeof signal)) > 0;) {
    const sigset_t wanted = only(signal);
    const timespec at_once{};
    const bool was_pending = sigtimedwait(&wanted, nullptr, &at_once) == signal;
    send(STDIN_FILENO, &was_pending, sizeof was_pending, MSG_NOSIGNAL);
  }
  std::_Exit(EXIT_SUCCESS);
}

bool is_foreground_job(pid_t command) {
  const pid_t foreground = tcgetpgrp(open_at(AT_FDCWD, "/dev/tty", O_RDONLY | O_NONBLOCK).get());
  return foreground == getpgrp() || foreground == command;
}

void raise_unblocked(int signal) {
  const sigset_t set = only(signal);
  std::ignore = std::raise(signal);
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
}

}  // namespace

SignalRelay::SignalRelay(pid_t command) : command_(command) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  arrivals_ = UniqueFd{signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK)};
  std::array<int, 2> ends{};
  if (!arrivals_ || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_errno("cannot watch for signals");
  }
  witness_line_ = UniqueFd{ends[0]};
  const UniqueFd far_end{ends[1]};
  const timeval patience{.tv_sec = 1};  // somebody may have stopped the witness
  setsockopt(witness_line_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  witness_ = fork();
  if (witness_ < 0) throw_errno("cannot watch for signals");
  if (witness_ == 0) be_witness(far_end.get());
}

SignalRelay::~SignalRelay() {
  kill(witness_, SIGKILL);
  waitpid(witness_, nullptr, 0);
}

bool SignalRelay::relay(int kept, const std::function<void(int)>& on_kept) const {
  for (signalfd_siginfo arrival{}; read(arrivals_.get(), &arrival, sizeof arrival) > 0;) {
    const auto signal = static_cast<int>(arrival.ssi_signo);
    if (signal == kept) {
      on_kept(signal);
      continue;
    }
    const bool is_about_profpack = signal == SIGCHLD || signal == SIGXCPU;
    if (is_about_profpack && arrival.ssi_code > 0) continue;
    if (reached_the_group(signal) && getpgid(command_) == getpgrp()) continue;
    if (arrival.ssi_code == SI_QUEUE) {
      sigqueue(command_, signal, {.sival_ptr = reinterpret_cast<void*>(arrival.ssi_ptr)});
    } else {
      kill(command_, signal);
    }
  }

  siginfo_t state{};
  if (waitid(P_PID, command_, &state, WEXITED | WSTOPPED | WNOHANG | WNOWAIT) != 0) return false;
  // A shell waits for its foreground job to stop, whatever the signal. But anyone else who sends
  // SIGSTOP to the command will continue the command alone.
  if (state.si_pid != 0 && state.si_code == CLD_STOPPED &&
      (state.si_status != SIGSTOP || is_foreground_job(command_))) {
    raise_unblocked(state.si_status);
  }
  return state.si_pid == 0 || state.si_code == CLD_STOPPED || state.si_code == CLD_TRAPPED;
}

bool SignalRelay::reached_the_group(int signal) const {
  bool was_pending = false;
  return send(witness_line_.get(), &signal, sizeof signal, MSG_NOSIGNAL) > 0 &&
         read(witness_line_.get(), &was_pending, sizeof was_pending) > 0 && was_pending;
}

int exit_like(int wait_status) {
  constexpr int kBySignal = 128;
  if (!WIFSIGNALED(wait_status)) return WEXITSTATUS(wait_status);
  const int signal = WTERMSIG(wait_status);
  prctl(PR_SET_DUMPABLE, 0);  // a core of profpack could replace the command's
  std::ignore = std::signal(signal, SIG_DFL);
  raise_unblocked(signal);
  return kBySignal + signal;
}

}  // namespace profpack
