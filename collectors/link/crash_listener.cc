#include "collectors/link/crash_listener.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

#include <future>
#include <thread>

#include "collectors/region/crash_layout.h"
#include "collectors/region/region_handover.h"

namespace profpack {
namespace {

constexpr int kMaxQueued = 1024;

UniqueFd open_socket() { return UniqueFd{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)}; }

// An abstract name belongs to a network namespace. Joining another takes CAP_SYS_ADMIN.
UniqueFd socket_beside(const Process& process) {
  const auto theirs = read_link_at(process.folder(), process.path_of("ns/net"));
  if (!theirs || theirs == read_link_at(AT_FDCWD, "/proc/self/ns/net")) return open_socket();
  const auto join_and_open = [&] {
    if (setns(process.open_file("ns/net", O_RDONLY).get(), CLONE_NEWNET) != 0) {
      throw_errno("cannot join its network namespace");
    }
    return open_socket();
  };
  return std::async(std::launch::async, join_and_open).get();
}

}  // namespace

CrashListener::CrashListener(const Process& watched) : socket_(socket_beside(watched)) {
  const pid_t pid = watched.inner_id(watched.pid()).value_or(watched.pid());
  for (unsigned slot = 0; socket_ && slot < region::kWatcherSlots; ++slot) {
    auto address = region::AgentAddress::of_watcher(pid, slot);
    if (bind(socket_.get(), address.get(), address.size()) != 0) continue;
    if (listen(socket_.get(), kMaxQueued) == 0) return;
  }
  throw_errno("cannot listen for its crashes");
}

std::optional<CrashListener::Call> CrashListener::await() const {
  for (;;) {
    // A sleep in accept would hold a descriptor's number all the while.
    pollfd ready{socket_.get(), POLLIN};
    if (poll(&ready, 1, -1) <= 0) continue;
    UniqueFd line{accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    if (const auto peer = peer_of(line.get())) return Call{peer->pid, std::move(line)};
    if ((ready.revents & POLLHUP) != 0) return std::nullopt;
    std::this_thread::sleep_for(10ms);  // descriptors may be free again by then
  }
}

void CrashListener::shut() const { shutdown(socket_.get(), SHUT_RDWR); }

}  // namespace profpack
