#pragma once

#include <future>
#include <set>
#include <stop_token>

#include "agent/capture/request.h"
#include "collectors/system/observation.h"

namespace profpack {

// Looks at the target beside the collectors: made before the first, and finished after the last.
// It only reads. Any read of /proc can hang, so each part has a thread of its own, which can be
// left behind, and a part that fails costs only itself.
class Observer {
 public:
  Observer(const Request& request, const Collection& collection);
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  ~Observer() { close_window_.request_stop(); }

  Observation finish();

 private:
  const Request& request_;
  const Collection& collection_;
  std::stop_source close_window_;
  std::future<Window> window_;
  std::future<std::optional<RawProfile>> heap_before_;
};

// For processes that turn out to have gained privileges while they were being read.
void forget(const std::set<pid_t>& pids, Observation& seen);

}  // namespace profpack
