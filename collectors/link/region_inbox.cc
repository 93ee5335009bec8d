#include "collectors/link/region_inbox.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

#include "collectors/base/text.h"
#include "collectors/region/region_handover.h"

namespace profpack {
namespace {

// Descriptors in flight count against their user's limit, usually 1024, which the command shares.
constexpr int kMaxQueued = 512;
// A probe sends right after connecting, but anyone may connect and stay idle.
constexpr std::size_t kMaxIdleConnections = 64;

struct Message {
  std::uint64_t token = 0;
  UniqueFd file;
};

std::uint64_t random_number() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>{1}(source);
}

// The kernel silently caps the listen queue at somaxconn.
int longest_queue() {
  const auto text = read_file_at(AT_FDCWD, "/proc/sys/net/core/somaxconn").value_or("");
  const auto limit = number_after(text, "").value_or(kMaxQueued);
  return static_cast<int>(std::min<std::uint64_t>(limit, kMaxQueued));
}

// Edge-triggered, or a connection that cannot be accepted for lack of descriptors makes `run` spin.
bool watch(const UniqueFd& epoll, const UniqueFd& socket) {
  epoll_event event{.events = EPOLLIN | EPOLLET};
  return epoll_ctl(epoll.get(), EPOLL_CTL_ADD, socket.get(), &event) == 0;
}

void drain_events(const UniqueFd& epoll) {
  std::array<epoll_event, kMaxIdleConnections + 1> events{};
  epoll_wait(epoll.get(), events.data(), events.size(), 0);
}

// Nothing if the peer has not sent yet, and an empty message if it has hung up.
std::optional<Message> read_message(const UniqueFd& connection) {
  Message message;
  iovec payload{&message.token, sizeof message.token};
  alignas(cmsghdr) std::array<char, CMSG_LEN(sizeof(int))> attachment{};
  msghdr header{nullptr, 0, &payload, 1, attachment.data(), attachment.size()};
  if (recvmsg(connection.get(), &header, MSG_CMSG_CLOEXEC) < 0) {
    return errno == EAGAIN ? std::nullopt : std::optional{Message{}};
  }
  if (cmsghdr* rights = CMSG_FIRSTHDR(&header);
      rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    message.file = UniqueFd{fd};
  }
  return message;
}

}  // namespace

RegionInbox::RegionInbox()
    : name_(random_number()),
      token_(random_number()),
      queue_length_(longest_queue()),
      listener_(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
      epoll_(epoll_create1(EPOLL_CLOEXEC)) {
  auto address = region::AgentAddress::of_inbox(name_);
  if (!listener_ || !epoll_ || bind(listener_.get(), address.get(), address.size()) != 0 ||
      listen(listener_.get(), queue_length_) != 0 || !watch(epoll_, listener_)) {
    throw_errno("cannot open a socket for the probe");
  }
}

std::optional<RegionInbox::Delivery> RegionInbox::receive() {
  drain_events(epoll_);
  std::optional<Delivery> delivery = read_connections();
  while (!delivery && accept_connection()) delivery = read_connections();
  return delivery;
}

std::optional<RegionInbox::Delivery> RegionInbox::read_connections() {
  for (auto connection = connections_.begin(); connection != connections_.end();) {
    auto message = read_message(*connection);
    if (!message) {
      ++connection;
      continue;
    }
    const auto peer = peer_of(connection->get());
    connection = connections_.erase(connection);
    auto region = ProbeRegion::from_file(std::move(message->file));
    if (peer && region && message->token == token_) return Delivery{peer->pid, std::move(region)};
  }
  return std::nullopt;
}

bool RegionInbox::accept_connection() {
  UniqueFd connection{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)};
  if (!connection) {
    if (errno == EAGAIN) accepted_since_empty_ = 0;
    return false;
  }
  if (!has_been_full_ && ++accepted_since_empty_ > queue_length_) has_been_full_ = true;
  if (connections_.size() == kMaxIdleConnections) connections_.erase(connections_.begin());
  watch(epoll_, connection);
  connections_.push_back(std::move(connection));
  return true;
}

}  // namespace profpack
