#include "agent/library/signal_watch.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <tuple>

namespace profpack::library {
namespace {

// A handler that returned from one of these would only meet the fault again, or abort.
constexpr std::array kFaults{SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};

struct Watch {
  std::atomic<pid_t> process;
  std::atomic<std::uint32_t> times_raised;
  int users;
  struct sigaction earlier;
};

constinit std::array<Watch, NSIG> watches{};
constinit Futex event_count{};
constinit Futex lock{};

bool has_handler(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

void on_signal(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  Watch& watch = watches[signal];
  if (watch.process == getpid()) {
    ++watch.times_raised;
    stir();
  } else if (!has_handler(watch.earlier)) {
    sigaction(signal, &watch.earlier, nullptr);
    std::ignore = raise(signal);
  }
  errno = saved_errno;
  if (!has_handler(watch.earlier)) return;
  if ((watch.earlier.sa_flags & SA_SIGINFO) != 0) {
    watch.earlier.sa_sigaction(signal, info, context);
  } else {
    watch.earlier.sa_handler(signal);
  }
}

}  // namespace

Status watch_signal(int signal) {
  const auto refuse = [&] {
    return fail(PROFPACK_BAD_INPUT, "cannot stop on signal %d; choose one like SIGINT or SIGTERM",
                signal);
  };
  const Hold hold{lock};
  struct sigaction current{};
  if (signal <= 0 || signal >= NSIG || std::ranges::count(kFaults, signal) > 0 ||
      sigaction(signal, nullptr, &current) != 0) {
    return refuse();
  }
  Watch& watch = watches[signal];
  if (watch.process.exchange(getpid()) != getpid()) watch.users = 0;
  if (current.sa_sigaction != on_signal) {
    watch.earlier = current;
    // Keep the program's choice of SA_RESTART, if it had a handler.
    struct sigaction ours = current;
    ours.sa_sigaction = on_signal;
    ours.sa_flags = SA_SIGINFO | (has_handler(current) ? current.sa_flags : SA_RESTART);
    if (sigaction(signal, &ours, nullptr) != 0) return refuse();
  }
  ++watch.users;
  return PROFPACK_OK;
}

void unwatch_signal(int signal) {
  const Hold hold{lock};
  Watch& watch = watches[signal];
  struct sigaction current{};
  if (--watch.users == 0 && sigaction(signal, nullptr, &current) == 0 &&
      current.sa_sigaction == on_signal) {
    sigaction(signal, &watch.earlier, nullptr);
  }
}

std::uint32_t times_raised(int signal) { return watches[signal].times_raised; }

const Futex& events() { return event_count; }

void stir() {
  ++event_count;
  wake_all(event_count);
}

}  // namespace profpack::library
