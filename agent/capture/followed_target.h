#pragma once

#include <mutex>
#include <optional>

#include "collectors/feed/session.h"

namespace profpack {

class NotRunning : public std::runtime_error {
 public:
  NotRunning(const std::string& why, bool is_doubtful)
      : std::runtime_error("the target is not running: " + why), is_in_doubt(is_doubtful) {}

  bool is_in_doubt;  // a possible match was skipped, because --user was not given
};

// An agent's own target, across its restarts. Thread-safe.
class FollowedTarget {
 public:
  // A target given by pid must exist now, and is never replaced. Any other is searched for again,
  // as a service (see TargetSpec), whenever it has ended: among the processes of `user`, or else of
  // the user that it first ran as. `spec.user` is set only if the operator named that user.
  FollowedTarget(TargetSpec spec, bool with_children, std::optional<uid_t> user);

  [[nodiscard]] bool is_given() const { return spec_.is_given(); }

  // The user that it is pinned to.
  [[nodiscard]] std::optional<uid_t> user();

  // Admits only descendants with no more rights than the target first had.
  [[nodiscard]] ProcessTree::Options tree_options();

  // These throw NotRunning. The session is not shared, so the caller may keep it for ever.
  Selection find();
  std::shared_ptr<Session> open_session();

 private:
  struct Followed {
    Selection selection;
    std::optional<uid_t> user;
    ProcessFilter admits;
    std::uint64_t seen_at_ticks = 0;
    bool is_survivor = false;  // a worker that outlived the last root, and stands in for the next
  };

  [[nodiscard]] Selection search(const Followed& known) const;
  Selection follow();

  TargetSpec spec_;
  const bool with_children_;
  std::mutex mutex_;
  Followed followed_;
};

// Whether all of the process's user ids are `user`, and it has no capability beyond those given.
bool is_within(const Process& process, uid_t user, std::uint64_t capabilities,
               bool must_be_dumpable);

}  // namespace profpack
