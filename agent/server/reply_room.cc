#include "agent/server/reply_room.h"

#include <fmt/format.h>

#include "agent/server/server_limits.h"

namespace profpack {

void ReplyRoom::check(const Caller& caller) const {
  const std::scoped_lock lock{mutex_};
  if (caller.user) check_own_share(caller);
  check_total(caller);
}

void ReplyRoom::check_own_share(const Caller& caller) const {
  const auto own = waiting_.find({caller.user, caller.address});
  if (own == waiting_.end() || own->second < limits::kWaitingBytesOfOneCaller) return;
  throw HttpError{
      429,
      fmt::format("you have {} MiB of {}, and the limit is {} MiB; {}", own->second >> 20,
                  contents_, limits::kWaitingBytesOfOneCaller >> 20, cure_),
      {{"Retry-After", "1"}}};
}

void ReplyRoom::check_total(const Caller& caller) const {
  // Root always has room for its own share.
  if (all_waiting_ < limits::kWaitingBytes || caller.user == 0) return;
  throw HttpError{
      503,
      fmt::format("the agent holds {} MiB of {}, and the limit is {} MiB; try again soon",
                  all_waiting_ >> 20, contents_, limits::kWaitingBytes >> 20),
      {{"Retry-After", "1"}}};
}

std::shared_ptr<const void> ReplyRoom::take(const Caller& caller, std::size_t bytes) {
  if (bytes <= limits::kSmallReplyBytes) return nullptr;
  const Reader reader{caller.user, caller.address};
  {
    const std::scoped_lock lock{mutex_};
    check_own_share(caller);
    check_total(caller);
    waiting_[reader] += bytes;
    all_waiting_ += bytes;
  }
  return {this, [this, reader, bytes](const void* /*same*/) {
            const std::scoped_lock lock{mutex_};
            all_waiting_ -= bytes;
            waiting_[reader] -= bytes;
            if (waiting_[reader] == 0) waiting_.erase(reader);
          }};
}

}  // namespace profpack
