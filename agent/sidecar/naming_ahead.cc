#include "agent/sidecar/naming_ahead.h"

#include <algorithm>
#include <array>
#include <set>
#include <thread>

#include "agent/capture/pipeline.h"
#include "collectors/symbols/symbolizer.h"

namespace profpack {
namespace {

constexpr Duration kPause = 20ms;
constexpr Duration kRound = SymbolCache::kMaxIdleTime / 2;

// These leave the host alone, and between them have the stacks of the other snapshots.
constexpr std::array<std::string_view, 5> kRehearsed{"goroutine", "block", "mutex", "allocs",
                                                     "threadcreate"};

Request rehearsal_of(const Request& request) {
  Request rehearsal{.observes = false};
  for (const Collector* collector : request.collectors) {
    if (std::ranges::count(kRehearsed, collector->name) > 0) {
      rehearsal.collectors.push_back(collector);
    }
  }
  return rehearsal;
}

void add_frames(const Capture& capture, std::set<Frame>& frames) {
  for (const Outcome& outcome : capture.outcomes) {
    if (!outcome.profile) continue;
    for (const RawSample& sample : outcome.profile->samples) {
      frames.insert(sample.stack.frames.begin(), sample.stack.frames.end());
    }
  }
}

// Each round names all again, which keeps the cache from dropping it.
void name_frames(const std::shared_ptr<Session>& session, SymbolCache& symbols,
                 const Request& rehearsal, const std::stop_token& stop) {
  std::set<Frame> all = session->take_sampled_frames();
  while (!stop.stop_requested()) {
    Symbolizer symbolizer{symbols};
    if (!rehearsal.collectors.empty()) add_frames(run_pipeline(session, rehearsal, stop), all);
    std::set<Frame> fresh = all;
    for (const auto end = Clock::now() + kRound; Clock::now() < end;) {
      for (const Frame& frame : fresh) {
        if (stop.stop_requested()) return;
        symbolizer.name(frame);
      }
      // The first sample in the kernel may well be the window's last.
      if (geteuid() == 0) symbols.kernel();
      all.merge(fresh);
      if (!sleep_for(stop, kPause)) return;
      fresh = session->take_sampled_frames();
    }
    all.merge(fresh);
  }
}

}  // namespace

NamingAhead::NamingAhead(std::shared_ptr<Session> session, std::shared_ptr<SymbolCache> symbols,
                         const Request& request) {
  if (request.cpu_window == 0ns && request.trace_window == 0ns) return;
  std::thread{[session = std::move(session), symbols = std::move(symbols),
               rehearsal = rehearsal_of(request), stop = stop_.get_token()] {
    try {
      name_frames(session, *symbols, rehearsal, stop);
    } catch (const std::exception&) {
      return;  // the request itself meets the same failure, and reports it
    }
  }}.detach();
}

}  // namespace profpack
