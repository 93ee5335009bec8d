#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>
#include <thread>

#include "agent/library/sidecar_protocol.h"
#include "agent/sidecar/service.h"
#include "collectors/base/obstacle.h"

namespace profpack {
namespace {

constexpr Duration kTrimInterval = 5s;

// A service manager sends these to every process of a unit, just when the host wants its last
// profiles. The sidecar ends with the host instead.
constexpr std::array kIgnoredSignals{SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGXFSZ};

// Undoes what came from the host's thread: blocked signals, real-time priority and its folder.
void shed_inheritance() {
  for (int signal = 1; signal < NSIG; ++signal) {
    const bool is_ignored = std::ranges::count(kIgnoredSignals, signal) > 0;
    std::ignore = std::signal(signal, is_ignored ? SIG_IGN : SIG_DFL);
  }
  const sigset_t none{};
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  if (const int policy = sched_getscheduler(0); policy == SCHED_FIFO || policy == SCHED_RR) {
    const sched_param ordinary{};
    sched_setscheduler(0, SCHED_OTHER, &ordinary);
  }
  std::ignore = chdir("/");
}

// Notices the host's exit or exec. A pipe would not do: the host may close it, or pass it on.
class HostMonitor {
 public:
  explicit HostMonitor(pid_t pid)
      : exit_(static_cast<int>(syscall(SYS_pidfd_open, pid, 0))), process_(Process::open(pid)) {}

  // Readable once it has exited; -1 on a kernel that cannot tell.
  [[nodiscard]] int exit_event() const { return exit_.get(); }

  bool is_gone() {
    if (!process_ || process_->has_ended()) return true;
    // The mark reads as 1 if the sidecar may not inspect the process.
    const std::uint64_t mark = process_->image_mark();
    if (mark <= 1) return false;
    if (first_mark_ == 0) first_mark_ = mark;
    return mark != first_mark_;
  }

 private:
  UniqueFd exit_;
  std::shared_ptr<const Process> process_;
  std::uint64_t first_mark_ = 0;
};

void check_listener() {
  int is_listening = 0;
  socklen_t size = sizeof is_listening;
  getsockopt(protocol::kListenerDescriptor, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &size);
  if (is_listening == 0) {
    throw BadInput{"only libprofpack starts the sidecar; to serve a process, use profpack serve"};
  }
}

// Anyone can connect to an abstract socket, so all but the host are turned away unheard.
void accept_call(pid_t host, const std::shared_ptr<Service>& service) {
  UniqueFd socket{accept4(protocol::kListenerDescriptor, nullptr, nullptr, SOCK_CLOEXEC)};
  if (socket.get() < 0) {
    std::this_thread::sleep_for(10ms);  // it may be out of descriptors
    return;
  }
  if (const auto peer = peer_of(socket.get()); !peer || peer->pid != host) return;
  if (send(socket.get(), &protocol::kGreeting, 1, MSG_NOSIGNAL) != 1) return;
  try {
    std::thread{[service, socket = std::move(socket)] { answer_call(socket, *service); }}.detach();
  } catch (const std::system_error&) {
    return;  // the library reports the closed connection
  }
}

}  // namespace

void run_sidecar(pid_t host) {
  check_listener();
  shed_inheritance();

  HostMonitor monitor{host};
  const auto service = std::make_shared<Service>(host);
  for (auto next_trim = Clock::now() + kTrimInterval; !monitor.is_gone();) {
    std::array<pollfd, 2> events{
        {{protocol::kListenerDescriptor, POLLIN}, {monitor.exit_event(), POLLIN}}};
    poll(events.data(), events.size(), kHostCheckInterval / 1ms);
    if (events[1].revents != 0) break;
    if (events[0].revents != 0) accept_call(host, service);
    if (Clock::now() < next_trim) continue;
    service->trim();
    next_trim = Clock::now() + kTrimInterval;
  }
  close(protocol::kListenerDescriptor);
  service->shut_down();
}

}  // namespace profpack
