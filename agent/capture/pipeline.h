// The one way from a request to profiles, whoever asks.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <stop_token>
#include <vector>

#include "collectors/feed/session.h"
#include "collectors/linux/thread_stop.h"
#include "collectors/profiles/outcome.h"
#include "collectors/profiles/request.h"

namespace profpack {

struct SystemFacts;

struct Capture {
  std::shared_ptr<Session> session;  // owns the modules that the frames point to
  std::vector<std::shared_ptr<const void>> crash_owners;  // and these those of crashes
  std::chrono::system_clock::time_point start = std::chrono::system_clock::now();
  std::chrono::system_clock::time_point end;
  bool was_cancelled = false;
  ThreadStopper::Tally stops;
  std::map<std::string, std::string> tags;
  std::vector<Outcome> outcomes;
  std::shared_ptr<SystemFacts> system;  // null unless the request observes
  bool anonymizes = false;
  std::vector<Attachment> attachments;
};

// Neither a cancel nor one collector's failure costs the other profiles. Throws Forbidden if the
// target's root has stopped passing the tree's filter.
//
// With `release_command`, the target is a command that is held just before its exec. It is
// released once sampling is ready, and the profiles are finished when it has ended.
Capture run_pipeline(const std::shared_ptr<Session>& session, const Request& request,
                     std::stop_token stop, const std::function<void()>& release_command = {},
                     Duration snapshot_limit = kSnapshotLimit);

}  // namespace profpack
