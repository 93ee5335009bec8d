#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "agent/server/http.h"

namespace profpack {

// Counts the bytes held for callers: replies not yet read, or the first snapshots of deltas. It
// limits them, so that a caller can neither swell the agent nor crowd out the others. Thread-safe.
class ReplyRoom {
 public:
  // For messages: what waits here, and how a caller makes room.
  ReplyRoom(const char* contents, const char* cure) : contents_(contents), cure_(cure) {}

  // Throws HttpError while the agent, or a user, is at its limit. Many clients may share a TCP
  // address, so those are not refused for its limit before their replies prove large.
  void check(const Caller& caller) const;

  // Throws at any limit, or counts the bytes for as long as the result lives. One reply may cross a
  // limit, so that any size can be delivered. Small ones are neither counted nor refused.
  [[nodiscard]] std::shared_ptr<const void> take(const Caller& caller, std::size_t bytes);

 private:
  using Reader = std::pair<std::optional<uid_t>, std::string>;

  void check_own_share(const Caller& caller) const;
  void check_total(const Caller& caller) const;

  const char* contents_;
  const char* cure_;
  mutable std::mutex mutex_;
  std::map<Reader, std::size_t> waiting_;
  std::size_t all_waiting_ = 0;
};

}  // namespace profpack
