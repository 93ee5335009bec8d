// What a process's sockets are for and what state they are in, from the kernel's sock_diag. It
// touches none of them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "collectors/linux/process.h"

namespace profpack {

struct Socket {
  enum class Role : std::uint8_t { kListening, kAccepted, kOutgoing, kOther };
  enum class Traffic : std::uint8_t { kUnknown, kSent, kReceived };

  Role role = Role::kOther;
  Traffic latest = Traffic::kUnknown;  // which way data went last; only TCP keeps track of that
  bool is_unix = false;
};
using Sockets = std::map<ino_t, Socket>;

// Each takes the netlink messages of a dump.
Sockets parse_tcp_sockets(std::string_view messages);
Sockets parse_unix_sockets(std::string_view messages);

// The sockets of one network namespace, as they were when first asked for. It is empty where
// netlink is forbidden, or the namespace is another than the agent's and may not be entered.
class SocketTable {
 public:
  explicit SocketTable(const Process& member);

  // Null unless it is a TCP socket, or a Unix one that is connected or listens.
  const Socket* find(ino_t inode);

 private:
  UniqueFd netlink_;
  std::optional<Sockets> unix_;
  std::optional<Sockets> tcp_;
};

struct SocketQueues {
  struct Queue {
    std::uint32_t length = 0;  // in bytes, or a listener's in connections
    bool is_full = false;
  };

  std::optional<std::uint32_t> backlog;  // how many connections a listener lets wait
  Queue incoming;
  Queue outgoing;
};

struct SocketState {
  std::string state;  // such as "TCP CLOSE_WAIT"
  std::string peer;   // of a listener, its own address; may be empty
  SocketQueues queues;
};
using StatesByInode = std::map<ino_t, SocketState>;

// Each takes the netlink messages of a dump. `protocol` is "TCP" or "UDP".
StatesByInode parse_inet_states(std::string_view messages, std::string_view protocol);
StatesByInode parse_unix_states(std::string_view messages);

// The TCP, UDP and Unix sockets of any processes. Each network namespace is read once.
class SocketStates {
 public:
  // Empty where a SocketTable is, and if there are too many. The kernel lists no TCP socket that
  // was reset or never connected.
  const std::optional<StatesByInode>& beside(const Process& process, std::string_view protocol);

 private:
  std::map<std::pair<std::string, std::string>, std::optional<StatesByInode>> tables_;
  std::map<pid_t, std::string> namespaces_;
};

}  // namespace profpack
