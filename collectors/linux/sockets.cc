#include "collectors/linux/sockets.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <linux/unix_diag.h>
#include <netinet/in.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <set>
#include <system_error>
#include <thread>

namespace profpack {
namespace {

using Role = Socket::Role;
using Traffic = Socket::Traffic;

// From <netinet/tcp.h>, whose tcp_info is too old and conflicts with the kernel's.
constexpr std::uint8_t kEstablished = 1;
constexpr std::uint8_t kSynSent = 2;
constexpr std::uint8_t kTimeWait = 6;
constexpr std::uint8_t kListen = 10;
constexpr std::uint32_t kStates = 1U << kEstablished | 1U << kSynSent | 1U << kListen;
constexpr std::uint32_t kOwnedStates = ~(1U << kTimeWait);

constexpr std::size_t kMostDumpBytes = 8 << 20;  // about 20,000 TCP sockets

// Fields that an older kernel does not send are 0.
template <typename T>
T from_bytes(std::string_view bytes) {
  T value{};
  std::ranges::copy(bytes.substr(0, sizeof value), reinterpret_cast<char*>(&value));
  return value;
}

std::pair<std::size_t, int> length_and_type(const nlmsghdr& header) {
  return {header.nlmsg_len, header.nlmsg_type};
}
std::pair<std::size_t, int> length_and_type(const nlattr& header) {
  return {header.nla_len, header.nla_type};
}

// Messages and their attributes are both records: a header, a body and padding.
template <typename Header>
void for_each_record(std::string_view bytes, const auto& visit) {
  while (bytes.size() >= sizeof(Header)) {
    const auto [length, type] = length_and_type(from_bytes<Header>(bytes));
    if (length < sizeof(Header) || length > bytes.size()) return;
    visit(type, bytes.substr(sizeof(Header), length - sizeof(Header)));
    bytes.remove_prefix(std::min<std::size_t>(NLMSG_ALIGN(length), bytes.size()));
  }
}

template <typename Message>
void for_each_socket(std::string_view messages, const auto& visit) {
  for_each_record<nlmsghdr>(messages, [&](int type, std::string_view body) {
    if (type != SOCK_DIAG_BY_FAMILY || body.size() < sizeof(Message)) return;
    visit(from_bytes<Message>(body), body.substr(sizeof(Message)));
  });
}

std::string_view attribute(std::string_view attributes, int wanted) {
  std::string_view found;
  for_each_record<nlattr>(attributes, [&](int type, std::string_view body) {
    if (type == wanted) found = body;
  });
  return found;
}

// The kernel's times are ages, in whole ticks.
Traffic latest_traffic(const tcp_info& info) {
  constexpr std::uint32_t kMostSegmentsOfRequest = 16;
  constexpr std::uint32_t kLongestAckDelayMs = 500;
  if (info.tcpi_state == kSynSent) return Traffic::kSent;
  if (info.tcpi_bytes_received == 0) {
    // A log or a feed of metrics goes on sending, and expects nothing back.
    const bool is_request =
        info.tcpi_data_segs_out > 0 && info.tcpi_data_segs_out <= kMostSegmentsOfRequest;
    return is_request ? Traffic::kSent : Traffic::kUnknown;
  }
  const std::uint32_t sent = info.tcpi_last_data_sent;
  if (info.tcpi_data_segs_out == 0 || sent > info.tcpi_last_data_recv) return Traffic::kReceived;
  // Within one tick, a send came last if the received data did not acknowledge it.
  const bool was_acked_later =
      info.tcpi_last_ack_recv < sent && sent - info.tcpi_last_ack_recv <= kLongestAckDelayMs;
  const bool has_sent = sent < info.tcpi_last_data_recv || info.tcpi_unacked > 0 || was_acked_later;
  return has_sent ? Traffic::kSent : Traffic::kUnknown;
}

// Empty unless it is whole, since a missing listener would make its connections seem outgoing.
// Giving up closes `netlink`, where the rest would pass for the next reply.
template <typename Request>
std::string dump(UniqueFd& netlink, const Request& request) {
  const struct {
    nlmsghdr header;
    Request request;
  } message{{sizeof message, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP}, request};
  if (send(netlink.get(), &message, sizeof message, 0) < 0) return {};
  std::string messages;
  std::array<char, 32'768> buffer;
  for (bool is_done = false; !is_done;) {
    const ssize_t size = recv(netlink.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size <= 0 || messages.size() > kMostDumpBytes) {
      netlink = {};
      return {};
    }
    const std::string_view part{buffer.data(), static_cast<std::size_t>(size)};
    for_each_record<nlmsghdr>(part, [&](int type, std::string_view) {
      is_done |= type == NLMSG_DONE || type == NLMSG_ERROR;
    });
    messages += part;
  }
  return messages;
}

UniqueFd open_netlink() {
  return UniqueFd{socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG)};
}

// A socket stays in the namespace of the thread that made it.
UniqueFd open_netlink_beside(const Process& process) try {
  const std::string path = process.path_of("ns/net");
  if (read_link_at(process.folder(), path) == read_link_at(AT_FDCWD, "/proc/self/ns/net")) {
    return open_netlink();
  }
  const UniqueFd space = open_at(process.folder(), path, O_RDONLY);
  UniqueFd netlink;
  std::thread{[&] {
    if (space && setns(space.get(), CLONE_NEWNET) == 0) netlink = open_netlink();
  }}.join();
  return netlink;
} catch (const std::system_error&) {
  return {};  // no thread can be started
}

std::string_view tcp_state_name(std::uint8_t state) {
  constexpr std::array kNames{"UNKNOWN",    "ESTABLISHED", "SYN_SENT",  "SYN_RECV",
                              "FIN_WAIT1",  "FIN_WAIT2",   "TIME_WAIT", "CLOSE",
                              "CLOSE_WAIT", "LAST_ACK",    "LISTEN",    "CLOSING"};
  return kNames.at(state < kNames.size() ? state : 0);
}

std::string host_text(std::uint8_t family, const void* address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(family, address, text.data(), text.size());
  constexpr std::string_view kMapped = "::ffff:";
  const std::string_view host = text.data();
  if (host.starts_with(kMapped)) return std::string{host.substr(kMapped.size())};
  return family == AF_INET6 ? fmt::format("[{}]", host) : std::string{host};
}

// A client's own port differs each time, so the port that it came to says more.
std::string peer_text(const inet_diag_msg& socket, bool is_accepted) {
  const inet_diag_sockid& id = socket.id;
  if (id.idiag_dport == 0) {
    return fmt::format("{}:{}", host_text(socket.idiag_family, id.idiag_src),
                       ntohs(id.idiag_sport));
  }
  const std::string host = host_text(socket.idiag_family, id.idiag_dst);
  return is_accepted ? fmt::format("{} on port {}", host, ntohs(id.idiag_sport))
                     : fmt::format("{}:{}", host, ntohs(id.idiag_dport));
}

// For a listener the kernel gives its queue and its backlog, and admits one more than that.
SocketQueues queues_of(bool is_listener, std::uint32_t incoming, std::uint32_t outgoing,
                       std::string_view memory_attribute) {
  if (is_listener) return {outgoing, {incoming, incoming > outgoing}};
  const auto memory = from_bytes<std::array<std::uint32_t, SK_MEMINFO_VARS>>(memory_attribute);
  const auto is_full = [&](std::uint32_t length, int use, int size) {
    // From two thirds on, TCP no longer calls a socket writable.
    return length > 0 && memory.at(size) > 0 && memory.at(use) > memory.at(size) / 3 * 2;
  };
  return {std::nullopt,
          {incoming, is_full(incoming, SK_MEMINFO_RMEM_ALLOC, SK_MEMINFO_RCVBUF)},
          {outgoing, is_full(outgoing, SK_MEMINFO_WMEM_QUEUED, SK_MEMINFO_SNDBUF) ||
                         is_full(outgoing, SK_MEMINFO_WMEM_ALLOC, SK_MEMINFO_SNDBUF)}};
}

// As ss prints it, with @ for the zero byte that starts an abstract name.
std::string unix_name(std::string_view bytes) {
  if (bytes.starts_with('\0')) return "@" + std::string{bytes.substr(1)};
  return std::string{bytes.substr(0, bytes.find('\0'))};
}

bool is_whole(std::string_view messages) {
  bool is_done = false;
  for_each_record<nlmsghdr>(messages, [&](int type, std::string_view body) {
    is_done = type == NLMSG_DONE && from_bytes<int>(body) == 0;
  });
  return is_done;
}

std::optional<StatesByInode> read_states(const Process& process, std::string_view protocol) {
  UniqueFd netlink = open_netlink_beside(process);
  if (protocol == "Unix") {
    const std::string messages =
        dump(netlink, unix_diag_req{.sdiag_family = AF_UNIX,
                                    .udiag_states = kOwnedStates,
                                    .udiag_show = UDIAG_SHOW_NAME | UDIAG_SHOW_PEER |
                                                  UDIAG_SHOW_RQLEN | UDIAG_SHOW_MEMINFO});
    return is_whole(messages) ? std::optional{parse_unix_states(messages)} : std::nullopt;
  }
  const std::uint8_t number = protocol == "TCP" ? IPPROTO_TCP : IPPROTO_UDP;
  std::string messages;
  for (const std::uint8_t family : std::array<std::uint8_t, 2>{AF_INET, AF_INET6}) {
    const std::string part =
        dump(netlink, inet_diag_req_v2{.sdiag_family = family,
                                       .sdiag_protocol = number,
                                       .idiag_ext = 1 << (INET_DIAG_SKMEMINFO - 1),
                                       .idiag_states = kOwnedStates});
    if (!is_whole(part)) return std::nullopt;
    messages += part;
  }
  return parse_inet_states(messages, protocol);
}

}  // namespace

StatesByInode parse_inet_states(std::string_view messages, std::string_view protocol) {
  const Sockets roles = parse_tcp_sockets(messages);
  StatesByInode states;
  for_each_socket<inet_diag_msg>(messages, [&](const inet_diag_msg& each, std::string_view more) {
    const std::string_view datagram_state = each.id.idiag_dport == 0 ? "unconnected" : "connected";
    states[each.idiag_inode] = {
        fmt::format("{} {}", protocol,
                    protocol == "TCP" ? tcp_state_name(each.idiag_state) : datagram_state),
        peer_text(each, roles.at(each.idiag_inode).role == Role::kAccepted),
        queues_of(each.idiag_state == kListen, each.idiag_rqueue, each.idiag_wqueue,
                  attribute(more, INET_DIAG_SKMEMINFO))};
  });
  return states;
}

StatesByInode parse_unix_states(std::string_view messages) {
  constexpr std::uint8_t kBothWays = 3;
  StatesByInode states;
  std::map<ino_t, ino_t> peers;
  for_each_socket<unix_diag_msg>(messages, [&](const unix_diag_msg& each, std::string_view more) {
    const bool is_shut = from_bytes<std::uint8_t>(attribute(more, UNIX_DIAG_SHUTDOWN)) == kBothWays;
    std::string state = each.udiag_state == kListen ? "Unix listening" : "Unix unconnected";
    if (each.udiag_state == kEstablished) state = is_shut ? "Unix disconnected" : "Unix connected";
    const auto lengths = from_bytes<unix_diag_rqlen>(attribute(more, UNIX_DIAG_RQLEN));
    states[each.udiag_ino] = {std::move(state), unix_name(attribute(more, UNIX_DIAG_NAME)),
                              queues_of(each.udiag_state == kListen, lengths.udiag_rqueue,
                                        lengths.udiag_wqueue, attribute(more, UNIX_DIAG_MEMINFO))};
    peers[each.udiag_ino] = from_bytes<std::uint32_t>(attribute(more, UNIX_DIAG_PEER));
  });
  for (auto& [inode, socket] : states) {
    const auto other = states.find(peers[inode]);
    if (socket.peer.empty() && other != states.end()) socket.peer = other->second.peer;
  }
  return states;
}

const std::optional<StatesByInode>& SocketStates::beside(const Process& process,
                                                         std::string_view protocol) {
  const auto [space, is_new_process] = namespaces_.try_emplace(process.pid());
  if (is_new_process) {
    space->second = read_link_at(process.folder(), process.path_of("ns/net")).value_or("");
  }
  const auto [table, is_new] = tables_.try_emplace({space->second, std::string{protocol}});
  if (is_new) table->second = read_states(process, protocol);
  return table->second;
}

Sockets parse_tcp_sockets(std::string_view messages) {
  std::set<std::uint16_t> served_ports;
  for_each_socket<inet_diag_msg>(messages, [&](const inet_diag_msg& each, std::string_view) {
    if (each.idiag_state == kListen) served_ports.insert(each.id.idiag_sport);
  });
  Sockets sockets;
  for_each_socket<inet_diag_msg>(messages, [&](const inet_diag_msg& each, std::string_view more) {
    const Role role = each.idiag_state == kListen                  ? Role::kListening
                      : served_ports.contains(each.id.idiag_sport) ? Role::kAccepted
                                                                   : Role::kOutgoing;
    sockets[each.idiag_inode] = {
        role, latest_traffic(from_bytes<tcp_info>(attribute(more, INET_DIAG_INFO)))};
  });
  return sockets;
}

// An accepted socket has its listener's name, and its peer none. Nor has either of a socketpair.
Sockets parse_unix_sockets(std::string_view messages) {
  Sockets sockets;
  std::map<ino_t, ino_t> peers;
  for_each_socket<unix_diag_msg>(messages, [&](const unix_diag_msg& each, std::string_view more) {
    Role& role = (sockets[each.udiag_ino] = {.is_unix = true}).role;
    if (each.udiag_type == SOCK_DGRAM) return;
    if (attribute(more, UNIX_DIAG_NAME).empty()) {
      peers[each.udiag_ino] = from_bytes<std::uint32_t>(attribute(more, UNIX_DIAG_PEER));
    } else {
      role = each.udiag_state == kListen ? Role::kListening : Role::kAccepted;
    }
  });
  for (const auto& [inode, peer] : peers) {
    // A peer has no inode until it is accepted.
    const auto other = sockets.find(peer);
    if (peer == 0 || (other != sockets.end() && other->second.role == Role::kAccepted)) {
      sockets[inode].role = Role::kOutgoing;
    }
  }
  return sockets;
}

SocketTable::SocketTable(const Process& member) : netlink_(open_netlink_beside(member)) {}

const Socket* SocketTable::find(ino_t inode) {
  if (!unix_) {
    unix_ = parse_unix_sockets(
        dump(netlink_, unix_diag_req{.sdiag_family = AF_UNIX,
                                     .udiag_states = kStates,
                                     .udiag_show = UDIAG_SHOW_NAME | UDIAG_SHOW_PEER}));
  }
  if (const auto found = unix_->find(inode); found != unix_->end()) return &found->second;
  if (!tcp_) {
    std::string messages;
    for (const std::uint8_t family : std::array<std::uint8_t, 2>{AF_INET, AF_INET6}) {
      messages += dump(netlink_, inet_diag_req_v2{.sdiag_family = family,
                                                  .sdiag_protocol = IPPROTO_TCP,
                                                  .idiag_ext = 1 << (INET_DIAG_INFO - 1),
                                                  .idiag_states = kStates});
    }
    tcp_ = parse_tcp_sockets(messages);
  }
  const auto found = tcp_->find(inode);
  return found != tcp_->end() ? &found->second : nullptr;
}

}  // namespace profpack
