#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "agent/bundle/contents.h"
#include "collectors/feed/session.h"
#include "collectors/linux/cgroup.h"
#include "collectors/linux/exit_notice.h"
#include "collectors/profiles/request.h"
#include "proto/origin.pb.h"

namespace profpack {

// Follows one life of a target, and keeps hold of all that its last bundle will need.
class ExitMonitor {
 public:
  using OnUsage = std::function<void(const TreeUsage&)>;

  explicit ExitMonitor(std::shared_ptr<Session> session);

  // Reads what would be lost with the target.
  void update();

  // Says how the target ended, or nothing if `stop` came first. Meanwhile another thread polls it,
  // as often as a tiny share of a core allows, and calls `on_usage`.
  std::optional<manifest::Death> await(const std::stop_token& stop, const OnUsage& on_usage = {},
                                       bool with_descriptors = false);

  [[nodiscard]] const std::shared_ptr<Session>& session() const { return session_; }

  // As of the last poll.
  [[nodiscard]] std::optional<std::uint64_t> memory_limit() const { return memory_limit_; }
  [[nodiscard]] bool has_recent_oom_kill() const;

 private:
  void read_memory();
  void read_cgroup();
  void count_oom_kills();
  [[nodiscard]] manifest::Death death(std::optional<int> status);

  std::shared_ptr<Session> session_;
  std::shared_ptr<const Process> process_;
  ExitNotice exit_;
  std::uint64_t polls_ = 0;
  manifest::Death figures_;

  std::optional<Cgroup> cgroup_;
  Clock::time_point cgroup_read_at_;
  std::optional<std::uint64_t> memory_limit_;
  std::optional<std::uint64_t> oom_kills_;
  std::optional<std::uint64_t> oom_kills_above_;
  std::optional<Clock::time_point> oom_kill_seen_at_;
  bool is_oom_count_known_ = false;
};

// What the probes' regions hold, which outlives their processes, and the threads of a crash.
Contents last_contents(const std::shared_ptr<Session>& session, Request request,
                       const std::optional<manifest::Death>& death);

// "exit" for a known status of 0, SIGTERM or SIGINT, and otherwise "death".
manifest::Cause cause_of(const manifest::Death& death);

}  // namespace profpack
