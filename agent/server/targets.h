#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "agent/server/http.h"
#include "collectors/feed/session.h"
#include "collectors/target/process_search.h"

namespace profpack {

// The target is not running, unless it is a process that was passed over for want of --user.
class TargetInDoubt : public HttpError {
 public:
  using HttpError::HttpError;
};

// Turns what a caller asks for into a session that it may have. Thread-safe.
class Targets {
 public:
  // `served` is the agent's own target, if it has one. One given by pid must exist now, and is
  // never replaced. Any other is looked for again whenever it has ended, among the processes of
  // `user`, or else of the user that it first had. It is a service, as TargetSpec describes.
  // `served.user` is set too if the operator named that user.
  Targets(TargetSpec served, bool with_children, std::optional<uid_t> user);

  [[nodiscard]] bool has_served_target() const { return served_spec_.is_given(); }

  // The user that the served target is pinned to.
  [[nodiscard]] std::optional<uid_t> user();

  // Throws HttpError while it is not running.
  Selection served();

  // With an empty `spec`, the served target. Overlapping requests get the same session.
  // Throws HttpError.
  std::shared_ptr<Session> open(const Caller& caller, const TargetSpec& spec,
                                bool with_children = true);

  // The served target, for the agent's own captures. Throws HttpError.
  std::shared_ptr<Session> open_served();
  // The same in a session that no request joins, and which may therefore be kept for ever.
  std::shared_ptr<Session> open_served_alone();

 private:
  struct Key {
    pid_t root;
    std::string cgroup;
    bool with_children;
    std::optional<Caller> owner;  // none for the served target, which callers share
    bool is_whole = true;         // or else without the other programs of other users

    auto operator<=>(const Key&) const = default;
  };
  struct Shared {
    std::weak_ptr<Session> session;
    Clock::time_point opened;
  };

  struct Followed {
    Selection selection;
    std::optional<uid_t> user;
    ProcessFilter admits;
    std::uint64_t seen_at_ticks = 0;
    bool is_survivor =
        false;  // a worker that outlived the last root, and only stands in for the next
  };

  [[nodiscard]] Selection search(const Followed& known) const;
  Selection find_served();
  std::shared_ptr<Session> join_served(Selection ours, bool with_children, bool is_whole);
  std::shared_ptr<Session> join(const Key& key, Selection selection, ProcessFilter admits);

  TargetSpec served_spec_;
  const bool with_children_;
  std::mutex mutex_;
  Followed followed_;
  std::map<Key, Shared> sessions_;
};

}  // namespace profpack
