#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <thread>
#include <tuple>

#include "collectors/linux/thread_stop.h"

namespace profpack {
namespace {

// The number of stops in progress times kOneStop, plus the deferred signal, if any.
std::atomic<unsigned> state = 0;
constexpr unsigned kOneStop = 256;

// Signal-safe. Returns once profpack is continued, and no stop can start until then.
void suspend(int signal) {
  const int saved_errno = errno;
  const struct sigaction by_default{};
  struct sigaction own{};
  sigset_t only;
  sigset_t before;
  sigemptyset(&only);
  sigaddset(&only, signal);
  sigaction(signal, &by_default, &own);
  pthread_sigmask(SIG_UNBLOCK, &only, &before);
  std::ignore = std::raise(signal);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  sigaction(signal, &own, nullptr);
  state = 0;
  errno = saved_errno;
}

void on_job_control(int signal) {
  unsigned before = state;
  do {
    if (before % kOneStop != 0) return;
  } while (!state.compare_exchange_weak(before, before + signal));
  if (before == 0) suspend(signal);
}

}  // namespace

void handle_job_control() {
  static std::once_flag once;
  std::call_once(once, [] {
    for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU}) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      if (action.sa_handler != SIG_DFL) continue;
      action.sa_handler = on_job_control;
      action.sa_flags = SA_RESTART;
      sigaction(signal, &action, nullptr);
    }
  });
}

SuspensionDelay::SuspensionDelay() {
  handle_job_control();
  for (;;) {
    unsigned before = state;
    if (before % kOneStop != 0) {
      std::this_thread::sleep_for(1ms);
    } else if (state.compare_exchange_weak(before, before + kOneStop)) {
      return;
    }
  }
}

SuspensionDelay::~SuspensionDelay() {
  const unsigned after = state -= kOneStop;
  if (after != 0 && after < kOneStop) suspend(static_cast<int>(after));
}

}  // namespace profpack
