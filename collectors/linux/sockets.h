// What a process's stream sockets are for, from the kernel's sock_diag. It touches none of them,
// and their addresses go no further than here.
#pragma once

#include <map>
#include <optional>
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

}  // namespace profpack
