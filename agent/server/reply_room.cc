#include "reply_room.h"

#include <fmt/format.h>

#include "server_limits.h"

namespace profpack {

void ReplyRoom::check(const Caller& caller) const {
  const std::scoped_lock lock{mutex_};
  check_locked(caller);
}

void ReplyRoom::check_locked(const Caller& caller) const {
  const Fields retry{{"Retry-After", "1"}};
  const auto own = waiting_.find({caller.user, caller.address});
  if (own != waiting_.end() && own->second >= limits::kWaitingBytesOfOneCaller) {
    throw HttpError{429,
                    fmt::format("you have {} MiB of replies unread, and the limit is {} MiB; read "
                                "them, or close their connections",
                                own->second >> 20, limits::kWaitingBytesOfOneCaller >> 20),
                    retry};
  }
  // Root always has room for its own share.
  if (all_waiting_ >= limits::kWaitingBytes && caller.user != 0) {
    throw HttpError{
        503,
        fmt::format("the agent holds {} MiB of unread replies, and the limit is {} MiB; try again "
                    "soon",
                    all_waiting_ >> 20, limits::kWaitingBytes >> 20),
        retry};
  }
}

std::shared_ptr<const void> ReplyRoom::take(const Caller& caller, std::size_t bytes) {
  if (bytes <= limits::kSmallReplyBytes) return nullptr;
  const Reader reader{caller.user, caller.address};
  {
    const std::scoped_lock lock{mutex_};
    check_locked(caller);
    waiting_[reader] += bytes;
    all_waiting_ += bytes;
  }
  return {this, [reader, bytes](ReplyRoom* room) { room->give_back(reader, bytes); }};
}

void ReplyRoom::give_back(const Reader& reader, std::size_t bytes) {
  const std::scoped_lock lock{mutex_};
  all_waiting_ -= bytes;
  waiting_[reader] -= bytes;
  if (waiting_[reader] == 0) waiting_.erase(reader);
}

}  // namespace profpack
