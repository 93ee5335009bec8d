// The one way from a request to profiles, whoever asks.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "agent/capture/request.h"

namespace profpack {

// How long a collector may go on after a cancel, and how long after its own window, if any.
inline constexpr Duration kGrace = 2s;
inline constexpr Duration kSnapshotLimit = 60s;

struct Outcome {
  std::string_view name;
  std::optional<RawProfile> profile;
  Obstacle why_not;  // if there is no profile
  bool has_failed = false;
  Duration elapsed{};
  std::chrono::system_clock::time_point end;

  [[nodiscard]] std::string_view status() const;
};

struct Observation;

struct Capture {
  std::shared_ptr<Session> session;  // owns the modules that the frames point to
  std::chrono::system_clock::time_point start;
  std::chrono::system_clock::time_point end;
  bool was_cancelled = false;
  ThreadStopper::Tally stops;
  std::map<std::string, std::string> tags;
  std::vector<Outcome> outcomes;
  std::shared_ptr<const Observation> observation;  // null unless the request observes
  bool anonymizes = false;

  // Null unless it was collected.
  [[nodiscard]] const RawProfile* profile(std::string_view name) const;
};

// Runs the collectors in order. Neither a cancel nor one collector's failure costs the others.
// Throws Forbidden if the target's root has stopped passing the tree's filter.
//
// With `release_command`, the target is a command that is held just before its exec. It is
// released once sampling is ready, and the profiles after cpu wait for its end.
Capture run_pipeline(std::shared_ptr<Session> session, const Request& request, std::stop_token stop,
                     std::function<void()> release_command = {},
                     Duration snapshot_limit = kSnapshotLimit);

}  // namespace profpack
