#include "agent/capture/symbol_prefetch.h"

#include <set>
#include <thread>

#include "agent/capture/pipeline.h"
#include "collectors/base/task.h"
#include "collectors/symbols/symbolizer.h"

namespace profpack {
namespace {

constexpr Duration kPause = 20ms;
constexpr Duration kRound = SymbolCache::kMaxIdleTime / 2;

class SampledFrames {
 public:
  void add(const Event& event) {
    const auto* sample = event.as<CpuSample>();
    if (sample == nullptr) return;
    const std::scoped_lock lock{mutex_};
    frames_.insert(sample->stack.frames.begin(), sample->stack.frames.end());
  }

  std::set<Frame> take() {
    const std::scoped_lock lock{mutex_};
    return std::exchange(frames_, {});
  }

 private:
  std::mutex mutex_;
  std::set<Frame> frames_;
};

// The profiles that can be taken at once, and with no work for the host.
Request early_request_for(const Request& request) {
  Request early{.collectors = request.collectors, .observes = false};
  std::erase_if(early.collectors,
                [](const ProfileKind* kind) { return kind->has_window() || kind->is_optional(); });
  return early;
}

void add_frames(const Capture& capture, std::set<Frame>& frames) {
  for (const Outcome& outcome : capture.outcomes) {
    if (!outcome.profile) continue;
    for (const RawSample& sample : outcome.profile->samples) {
      frames.insert(sample.stack.frames.begin(), sample.stack.frames.end());
    }
  }
}

// Each round names every frame again, so that the cache does not drop its tables as idle.
void name_frames(const std::shared_ptr<Session>& session, SymbolCache& symbols,
                 SampledFrames& sampled, const Request& early, const std::stop_token& stop) {
  std::set<Frame> all;
  while (!stop.stop_requested()) {
    Symbolizer symbolizer{symbols};
    if (!early.collectors.empty()) add_frames(run_pipeline(session, early, stop), all);
    std::set<Frame> fresh = all;
    for (const auto end = Clock::now() + kRound; Clock::now() < end;) {
      for (const Frame& frame : fresh) {
        if (stop.stop_requested()) return;
        symbolizer.name(frame);
      }
      // Loaded in advance, since the first kernel sample may come at the window's very end.
      if (geteuid() == 0) symbols.kernel();
      all.merge(fresh);
      if (!sleep_for(stop, kPause)) return;
      fresh = sampled.take();
    }
    all.merge(fresh);
  }
}

}  // namespace

SymbolPrefetch::SymbolPrefetch(std::shared_ptr<Session> session,
                               std::shared_ptr<SymbolCache> symbols, Request& request) {
  if (request.cpu_window == 0ns && request.trace_window == 0ns) return;
  const auto sampled = std::make_shared<SampledFrames>();
  request.on_event = [sampled](const Event& event) { sampled->add(event); };
  // Its result is dropped: the request itself meets the same failure, and reports it.
  start_task<void>("prefetch", [sampled, session = std::move(session), symbols = std::move(symbols),
                                early = early_request_for(request), stop = stop_.get_token()] {
    name_frames(session, *symbols, *sampled, early, stop);
  });
}

void prefetch_common_symbols(std::shared_ptr<Session> session, std::shared_ptr<SymbolCache> symbols,
                             Duration delay, bool with_kernel) {
  start_task<void>("prefetch", [=, session = std::move(session), symbols = std::move(symbols)] {
    std::this_thread::sleep_for(delay);
    Member& root = session->tree().root();
    root.refresh();
    for (const Module* module : root.modules()) {
      const bool is_libc = file_name_of(module->path).starts_with("libc.so");
      if (is_libc && module->image && module->image->is_intact()) symbols->load(*module);
    }
    if (with_kernel) symbols->kernel();
  });
}

}  // namespace profpack
