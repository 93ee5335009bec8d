#include "agent/cli/interrupts.h"

#include <execinfo.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "agent/cli/command.h"
#include "agent/cli/console.h"
#include "collectors/base/io.h"

namespace profpack {
sigset_t block_interrupts(const std::vector<int>& others) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // as under nohup
  for (const int other : others) sigaddset(&signals, other);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

Interrupts::Interrupts(std::function<bool()> abandon, const std::vector<int>& others,
                       std::function<void(int)> on_other) {
  const sigset_t signals = block_interrupts(others);
  UniqueFd arrivals{signalfd(-1, &signals, SFD_CLOEXEC)};
  UniqueFd wake{eventfd(0, EFD_CLOEXEC)};
  if (!arrivals || !wake) throw_errno("cannot watch for signals");

  listener_ = std::jthread{[this, others, on_other = std::move(on_other),
                            abandon = std::move(abandon), arrivals = std::move(arrivals),
                            wake = std::move(wake)](const std::stop_token& done) {
    const std::stop_callback on_done{done, [&] { eventfd_write(wake.get(), 1); }};
    std::array<pollfd, 2> watched{{{arrivals.get(), POLLIN}, {wake.get(), POLLIN}}};
    for (int interrupts = 0; !done.stop_requested();) {
      signalfd_siginfo signal{};
      if (poll(watched.data(), watched.size(), -1) <= 0 || watched[0].revents == 0 ||
          read(arrivals.get(), &signal, sizeof signal) <= 0) {
        continue;
      }
      if (const auto number = static_cast<int>(signal.ssi_signo);
          std::ranges::count(others, number) > 0) {
        on_other(number);
        continue;
      }
      // Only Ctrl-C escalates: a hang-up, or timeout(1), sends its signal twice.
      if (signal.ssi_signo == SIGINT && ++interrupts > 1 && abandon()) {
        print_status(isatty(STDERR_FILENO) != 0 ? "\n" : "");
        print_message("aborted; no bundle was written");
        std::_Exit(kFailure);
      }
      cancel_.request_stop();
    }
  }};
}

void prepare_agent_process() {
  // A thread's stack would follow ulimit -s, and libdw alone needs more than a tight one gives.
  constexpr std::size_t kThreadStackBytes = std::size_t{8} << 20;
  pthread_attr_t threads;
  pthread_attr_init(&threads);
  pthread_attr_setstacksize(&threads, kThreadStackBytes);
  pthread_setattr_default_np(&threads);
  pthread_attr_destroy(&threads);
  // This has libc load its unwinder. Left to the first exception that passes through libc, as out
  // of call_once, that would abort if memory had run out.
  void* frame = nullptr;
  backtrace(&frame, 1);
  // A capture has many threads, and each arena would keep its own peak of free memory.
  mallopt(M_ARENA_MAX, 2);  // NOLINT(concurrency-mt-unsafe)

  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
  rlimit descriptors{};
  if (getrlimit(RLIMIT_NOFILE, &descriptors) != 0) return;
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);
}

}  // namespace profpack
