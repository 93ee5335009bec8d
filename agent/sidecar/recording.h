#pragma once

#include <mutex>

#include "agent/capture/round.h"

namespace profpack {

// Windows that follow each other, with every sample in exactly one of them. Thread-safe.
class Recording {
 public:
  // Samples from here on. Throws Unavailable.
  Recording(std::shared_ptr<Session> session, const ProfileKind& kind)
      : context_{std::move(session), request_for(kind, kUntilExit)}, round_(context_) {
    round_.begin(context_.request.collectors);
    if (round_.has_refusal()) profile_of(round_);
  }

  // Ends the window and opens the next. The frames are valid for as long as the recording.
  RawProfile roll_over() {
    const std::scoped_lock lock{mutex_};
    Round ended = std::exchange(round_, Round{context_});
    round_.begin(context_.request.collectors, &ended);
    return profile_of(ended);
  }

 private:
  static RawProfile profile_of(Round& round) {
    std::vector<Outcome> outcomes;
    round.finish(outcomes);
    return only_profile(outcomes);
  }

  const Context context_;
  std::mutex mutex_;
  Round round_;
};

}  // namespace profpack
