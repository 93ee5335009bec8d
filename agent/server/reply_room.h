#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "http.h"

namespace profpack {

// The bytes of replies that wait for their clients to read them. It limits them, so that slow
// readers can neither swell the agent nor crowd out the others. Thread-safe.
class ReplyRoom {
 public:
  // Throws HttpError while the caller, or the agent, is at its limit.
  void check(const Caller& caller) const;

  // The same, and then counts the bytes for as long as the result lives. One reply may cross a
  // limit, so that any size can be delivered. Small ones are neither counted nor refused.
  [[nodiscard]] std::shared_ptr<const void> take(const Caller& caller, std::size_t bytes);

 private:
  using Reader = std::pair<std::optional<uid_t>, std::string>;

  void check_locked(const Caller& caller) const;
  void give_back(const Reader& reader, std::size_t bytes);

  mutable std::mutex mutex_;
  std::map<Reader, std::size_t> waiting_;
  std::size_t all_waiting_ = 0;
};

}  // namespace profpack
