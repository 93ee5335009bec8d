#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "agent/capture/followed_target.h"
#include "agent/server/http.h"

namespace profpack {

// Turns what a caller asks for into a session that it may have. Thread-safe.
class Targets {
 public:
  // A session remembers every process that it has seen, and a scraper's overlapping requests could
  // keep one alive for ever. Past this age, new requests start a new session.
  static constexpr Duration kLongestJoin = 5min;

  // `served` is the agent's own target, if it has one.
  Targets(TargetSpec served, bool with_children, std::optional<uid_t> user)
      : followed_(std::move(served), with_children, user) {}

  [[nodiscard]] bool has_served_target() const { return followed_.is_given(); }
  [[nodiscard]] FollowedTarget& followed() { return followed_; }

  // Throws HttpError while it is not running.
  Selection served();

  // With an empty `spec`, the served target. Overlapping requests get the same session.
  // Throws HttpError.
  std::shared_ptr<Session> open(const Caller& caller, const TargetSpec& spec,
                                bool with_children = true);

  // The served target, for the agent's own captures. Throws HttpError.
  std::shared_ptr<Session> open_served();
  // The same, but a new one, which later captures join.
  std::shared_ptr<Session> renew_served();

  // Which processes of that session every caller may ask about. Null if all are.
  ProcessFilter open_to_all(const Process& root);

 private:
  struct Key {
    pid_t root;
    std::string cgroup;
    bool with_children;
    std::optional<Caller> owner;  // none for the served target, which callers share
    bool is_whole = true;         // if not, filtered by own_programs_of

    auto operator<=>(const Key&) const = default;
  };
  struct Shared {
    std::weak_ptr<Session> session;
    Clock::time_point opened;
  };

  std::shared_ptr<Session> join_served(Selection ours, bool with_children, bool is_whole);
  std::shared_ptr<Session> join(const Key& key, Selection selection, ProcessFilter admits);

  FollowedTarget followed_;
  std::mutex mutex_;
  std::map<Key, Shared> sessions_;
};

}  // namespace profpack
