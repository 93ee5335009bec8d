#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <stop_token>

#include "agent/capture/pipeline.h"

namespace profpack {

// A request for one window of cpu or of the trace.
Request window_request(const Collector& collector, Duration length);

// Of a capture with one collector. Its frames are valid for as long as the capture's session.
// Throws Unavailable if the collector gave nothing.
RawProfile only_profile(Capture& capture);

// Windows that follow each other, with every sample in exactly one of them. Thread-safe.
class Recording {
 public:
  // Samples from here on, in a session that nobody else uses. Throws Unavailable.
  Recording(std::shared_ptr<Session> session, const Collector& collector);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { stop_.request_stop(); }

  // Ends the window and opens the next. The frames are valid for as long as the recording.
  RawProfile roll_over();

 private:
  void open_window();

  std::shared_ptr<Session> session_;
  Request request_;
  std::mutex mutex_;
  std::stop_source stop_;
  std::future<Capture> window_;
};

}  // namespace profpack
