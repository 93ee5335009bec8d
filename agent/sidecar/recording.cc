#include "agent/sidecar/recording.h"

namespace profpack {

Request window_request(const Collector& collector, Duration length) {
  Request request{.collectors = {&collector}, .with_children = false, .observes = false};
  (collector.name == "trace" ? request.trace_window : request.cpu_window) = length;
  return request;
}

RawProfile only_profile(Capture& capture) {
  Outcome& outcome = capture.outcomes.front();
  if (!outcome.profile) throw Unavailable{outcome.why_not};
  return std::move(*outcome.profile);
}

Recording::Recording(std::shared_ptr<Session> session, const Collector& collector)
    : session_(std::move(session)), request_(window_request(collector, kUntilExit)) {
  CpuSettings settings = request_.cpu;
  settings.with_switches = collector.name == "trace";
  session_->sample_without_gaps(settings, std::make_shared<ThreadStopper>(request_.allows_stops));
  open_window();
}

void Recording::open_window() {
  stop_ = {};
  window_ = std::async(std::launch::async, [this, stop = stop_.get_token()] {
    return run_pipeline(session_, request_, stop);
  });
}

RawProfile Recording::roll_over() {
  const std::scoped_lock lock{mutex_};
  stop_.request_stop();
  std::future<Capture> ended = std::move(window_);
  ended.wait();
  open_window();
  Capture capture = ended.get();
  RawProfile profile = only_profile(capture);
  // A cancel is how these windows are meant to end.
  std::erase(profile.gaps, early_end(profile.shape.duration, false));
  return profile;
}

}  // namespace profpack
