#include "collectors/in_target/probe/crash_watchers.h"

#include <poll.h>

#include <utility>

#include "collectors/in_target/probe/crash_record.h"
#include "collectors/in_target/probe/proc_files.h"
#include "collectors/in_target/probe/system_calls.h"
#include "collectors/region/region_handover.h"

namespace profpack::probe {
namespace {

constexpr int kMostAncestors = 64;
constexpr CallSet kCallsToAsk =
    set_of({SYS_close, SYS_connect, SYS_geteuid, SYS_getsockopt, SYS_ppoll, SYS_socket});

long open_socket() {
  const auto open = [] {
    return system_call(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  };
  const long line = open();
  if (line != -EMFILE) return line;
  // This frees a number in a copy of the table, so that the other threads keep every descriptor.
  system_call(SYS_close_range, 0, 0, kCloseInOwnTable);
  return open();
}

// Anyone may listen on an abstract socket. A pid of 0 is outside the process's container.
bool may_delay_death(long line) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return system_call(SYS_getsockopt, line, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         (peer.uid == 0 || peer.pid == 0 || peer.uid == system_call(SYS_geteuid));
}

// The kernel takes the time that it waits off `patience`.
void await_watchers_of(long watched, timespec& patience) {
  long line = -1;
  for (unsigned slot = 0; slot < region::kWatcherSlots; ++slot) {
    if (line < 0) line = open_socket();
    auto address = region::AgentAddress::of_watcher(watched, slot);
    if (system_call(SYS_connect, line, address.get(), address.size()) != 0) continue;
    if (may_delay_death(line)) {
      halt_running_threads();
      pollfd hang_up{static_cast<int>(line), POLLIN};
      system_call(SYS_ppoll, &hang_up, 1, &patience, nullptr);
    }
    system_call(SYS_close, std::exchange(line, -1));
  }
  if (line >= 0) system_call(SYS_close, line);
}

}  // namespace

void await_watchers() {
  if (!may_call(kCallsToAsk)) return;
  constexpr std::uint64_t kSecondNs = 1'000'000'000;
  timespec patience{region::kCrashPatienceNs / kSecondNs, region::kCrashPatienceNs % kSecondNs};
  await_watchers_of(system_call(SYS_getpid), patience);
  // The parent is known even in a chroot.
  long ancestor = system_call(SYS_getppid);
  for (int count = 0; ancestor > 0 && count < kMostAncestors; ++count) {
    await_watchers_of(ancestor, patience);
    ancestor = parent_of(ancestor);
  }
}

}  // namespace profpack::probe
