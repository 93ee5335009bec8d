#include "region_inbox.h"

#include <sys/socket.h>

#include <array>
#include <cstring>
#include <random>

#include "region_handover.h"

namespace profpack {
namespace {

std::uint64_t random_number() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>{1}(source);
}

}  // namespace

RegionInbox::RegionInbox()
    : name_(random_number()),
      token_(random_number()),
      socket_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  region::InboxAddress address{name_};
  const int on = 1;
  if (!socket_ || setsockopt(socket_.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
      bind(socket_.get(), address.get(), address.size()) != 0) {
    throw_errno("cannot open a socket for the probe");
  }
}

std::optional<RegionInbox::Delivery> RegionInbox::receive() const {
  while (true) {
    std::uint64_t token = 0;
    iovec payload{&token, sizeof token};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred)) + CMSG_LEN(sizeof(int))> extras{};
    msghdr message{nullptr, 0, &payload, 1, extras.data(), extras.size()};
    if (recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC) < 0) return std::nullopt;

    ucred sender{};
    int fd = -1;
    for (cmsghdr* extra = CMSG_FIRSTHDR(&message); extra != nullptr;
         extra = CMSG_NXTHDR(&message, extra)) {
      if (extra->cmsg_type == SCM_CREDENTIALS) {
        std::memcpy(&sender, CMSG_DATA(extra), sizeof sender);
      }
      if (extra->cmsg_type == SCM_RIGHTS) std::memcpy(&fd, CMSG_DATA(extra), sizeof fd);
    }
    auto region = ProbeRegion::from_file(UniqueFd{fd});
    if (region && token == token_) return Delivery{sender.pid, std::move(region)};
  }
}

}  // namespace profpack
