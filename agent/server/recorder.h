#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "agent/server/targets.h"
#include "collectors/history/history_writer.h"
#include "collectors/profiles/request.h"

namespace profpack {

// The sampling that may go on all day: the request's own, unless that stops or changes the target.
CpuSettings settings_to_record(const Request& request);

// All of a history, or for a tree without children only the root's part.
HistoryFilter whole_history_of(const ProcessTree& tree);

// Keeps the history of an agent's own target, across its restarts. Thread-safe.
//
// It records from the session that the target's captures share. A session holds every module that
// it has seen, so now and then the recorder moves on to a fresh one.
class Recorder {
 public:
  Recorder(Targets& targets, const HistoryLimits& limits, CpuSettings cpu);

  // Whether that process is the one that it records now.
  [[nodiscard]] bool is_recording(pid_t pid) const;

  // Of the tree's root, which may have ended and been replaced. Throws Unavailable.
  RawProfile read(const ProcessTree& tree, Past what, const HistoryFilter& may_see);

  // For the agent's own bundles.
  void offer_to(Request& request);

 private:
  struct Life {
    std::shared_ptr<const Process> root;
    std::shared_ptr<History> history;
    std::shared_ptr<HistoryWriter> writer;  // null between two sessions, and after the last
    Clock::time_point start;
  };

  void follow(const std::stop_token& stop);
  void record(const std::shared_ptr<Session>& session, const std::stop_token& stop);
  void await_reason_to_leave(Session& session, const Life& life, const std::stop_token& stop);

  Targets& targets_;
  const HistoryLimits limits_;
  const CpuSettings cpu_;
  mutable std::mutex mutex_;
  Life current_;
  Life previous_;  // whose last bundle may not be written yet
  std::jthread thread_;
};

}  // namespace profpack
