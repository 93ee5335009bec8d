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
constexpr int kMostQueued = 512;
// A probe is silent only between two system calls, but anyone may connect.
constexpr std::size_t kMostSilentCallers = 64;

struct Message {
  std::uint64_t token = 0;
  UniqueFd file;
};

std::uint64_t random_number() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>{1}(source);
}

// The kernel shortens a longer queue without a word.
int longest_queue() {
  const auto text = read_file_at(AT_FDCWD, "/proc/sys/net/core/somaxconn").value_or("");
  const auto limit = number_after(text, "").value_or(kMostQueued);
  return static_cast<int>(std::min<std::uint64_t>(limit, kMostQueued));
}

// By edge, or a caller that cannot be accepted for want of descriptors would make `run` spin.
bool watch(const UniqueFd& epoll, const UniqueFd& socket) {
  epoll_event event{.events = EPOLLIN | EPOLLET};
  return epoll_ctl(epoll.get(), EPOLL_CTL_ADD, socket.get(), &event) == 0;
}

void clear_news(const UniqueFd& epoll) {
  std::array<epoll_event, kMostSilentCallers + 1> events{};
  epoll_wait(epoll.get(), events.data(), events.size(), 0);
}

// Nothing while the caller is silent, and an empty message once it has hung up.
std::optional<Message> read_message(const UniqueFd& caller) {
  Message message;
  iovec payload{&message.token, sizeof message.token};
  alignas(cmsghdr) std::array<char, CMSG_LEN(sizeof(int))> attachment{};
  msghdr header{nullptr, 0, &payload, 1, attachment.data(), attachment.size()};
  if (recvmsg(caller.get(), &header, MSG_CMSG_CLOEXEC) < 0) {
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
      news_(epoll_create1(EPOLL_CLOEXEC)) {
  region::InboxAddress address{name_};
  if (!listener_ || !news_ || bind(listener_.get(), address.get(), address.size()) != 0 ||
      listen(listener_.get(), queue_length_) != 0 || !watch(news_, listener_)) {
    throw_errno("cannot open a socket for the probe");
  }
}

std::optional<RegionInbox::Delivery> RegionInbox::receive() {
  clear_news(news_);
  std::optional<Delivery> delivery = read_callers();
  while (!delivery && accept_caller()) delivery = read_callers();
  return delivery;
}

std::optional<RegionInbox::Delivery> RegionInbox::read_callers() {
  for (auto caller = callers_.begin(); caller != callers_.end();) {
    auto message = read_message(*caller);
    if (!message) {
      ++caller;
      continue;
    }
    const auto peer = peer_of(caller->get());
    caller = callers_.erase(caller);
    auto region = ProbeRegion::from_file(std::move(message->file));
    if (peer && region && message->token == token_) return Delivery{peer->pid, std::move(region)};
  }
  return std::nullopt;
}

bool RegionInbox::accept_caller() {
  UniqueFd caller{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)};
  if (!caller) {
    if (errno == EAGAIN) accepted_since_empty_ = 0;
    return false;
  }
  if (!has_been_full_ && ++accepted_since_empty_ > queue_length_) has_been_full_ = true;
  if (callers_.size() == kMostSilentCallers) callers_.erase(callers_.begin());
  watch(news_, caller);
  callers_.push_back(std::move(caller));
  return true;
}

}  // namespace profpack
