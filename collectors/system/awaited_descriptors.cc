#include "collectors/system/awaited_descriptors.h"

#include <poll.h>

namespace profpack {
namespace {

// A client with a timeout waits in poll, for its one socket.
std::optional<int> awaited_number(const Process& process, const DumpedThread& thread) {
  const Wait& wait = thread.wait;
  const auto arguments = thread.call().arguments;
  if (wait.is_file_lock || wait.object.starts_with("fd ")) return static_cast<int>(arguments[0]);
  if ((wait.syscall != "poll" && wait.syscall != "ppoll") || arguments[1] != 1) return std::nullopt;
  const auto memory = process.open_memory(ProcessView::Access::kRead);
  pollfd polled{};
  if (!memory || memory->read(arguments[0], bytes_of(polled)) != sizeof polled) return std::nullopt;
  return polled.fd;
}

}  // namespace

std::map<pid_t, Descriptor> awaited_descriptors(const ProcessTree& tree,
                                                std::span<const DumpedThread> dump) {
  std::map<pid_t, Descriptor> awaited;
  SocketStates sockets;
  for (const auto& [member, process] : tree.live_members()) {
    std::map<pid_t, Descriptor> own;
    for (const DumpedThread& thread : dump) {
      if (thread.label.process.pid != process->pid()) continue;
      const auto number = awaited_number(*process, thread);
      auto descriptor = number ? describe_descriptor(*process, *number, sockets) : std::nullopt;
      if (!descriptor || descriptor->name.empty()) continue;
      if (process->has_run_since(thread.label.tid, thread.seen)) continue;
      own[thread.label.tid] = std::move(*descriptor);
    }
    if (member->is_still_admitted()) awaited.merge(own);
  }
  return awaited;
}

}  // namespace profpack
