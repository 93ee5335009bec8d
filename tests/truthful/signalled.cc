// Keeps busy while it counts queued signals. With "restless", its threads also come and go, and one
// waits for a vfork child.
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "target.h"

std::atomic<long> count;
std::atomic<long> sum;

KNOWN void stay_busy() {
  while (keep(true)) spin(100'000);
}

KNOWN void come_and_go() {
  while (keep(true)) std::thread{[] { spin(300'000); }}.join();
}

KNOWN void await_vfork_child() {
  pthread_setname_np(pthread_self(), "forker");
  // NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork,bugprone-unsafe-functions)
  if (vfork() != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // NOLINT(clang-analyzer-unix.Vfork)
  while (keep(true)) pause();
}

int main() {
  struct sigaction action{};
  action.sa_sigaction = [](int, siginfo_t* info, void*) {
    sum += info->si_value.sival_int;
    ++count;
  };
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  EXPECT(sigaction(SIGRTMIN, &action, nullptr) == 0);
  std::thread{stay_busy}.detach();
  // So that the signals go to the thread that profpack stops.
  sigset_t counted;
  sigemptyset(&counted);
  sigaddset(&counted, SIGRTMIN);
  pthread_sigmask(SIG_BLOCK, &counted, nullptr);
  tell("pid", getpid());
  while (keep(true)) {
    if (await_command() == "restless") {
      std::thread{come_and_go}.detach();
      std::thread{await_vfork_child}.detach();
    }
    tell("count", count);
    tell("sum", sum);
  }
}
