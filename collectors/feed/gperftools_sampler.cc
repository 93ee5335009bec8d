// The probe's timers tick, and gperftools' profiler in the target takes the stacks.
#include <thread>

#include "collectors/feed/timer_sampler.h"
#include "collectors/link/engine_link.h"
#include "collectors/threads/probe_timers.h"

namespace profpack {
namespace {

constexpr Duration kLease = 1s;
constexpr Duration kFlushPatience = 40ms;
constexpr Duration kStartPatience = 500ms;

void keep_profiler_running(const Process& process,
                           const std::shared_ptr<const ProbeRegion>& region) {
  const EngineLink engine{region, ForeignClock::of(&process)};
  check_timers_work(*region, process);
  engine.renew_cpu_lease(Clock::now() + kLease);
  const auto state = engine.state();
  if (!state) return;
  if (state->profiler != region::ProfilerState::kRunning) engine.wake();
  check_cpu_profiler(*state);
}

class GperftoolsSampler final : public TimerSampler {
 public:
  explicit GperftoolsSampler(const Sampling& sampling)
      : TimerSampler(sampling, true, keep_profiler_running) {
    if (sampling.settings.starts_at_exec) return;
    await_engines(kStartPatience);
    renew();
    check_any_runs();
  }

  void poll(const Sink& sink) override {
    await_engines(kFlushPatience);
    TimerSampler::poll([&](Event event) {
      // gperftools knows no threads, and labels on only a few samples would make a filter mislead.
      ThreadLabel& thread = std::get<CpuSample>(event.what).thread;
      thread = {thread.process};
      sink(std::move(event));
    });
  }

  [[nodiscard]] Coverage coverage() const override {
    Coverage coverage = TimerSampler::coverage();
    coverage.source = "gperftools";
    return coverage;
  }

 private:
  // Has each engine start its profiler, or hand over what that has counted so far.
  void await_engines(Duration patience) const {
    std::vector<EngineLink> awaited;
    for (const auto& [region, clock] : probes()) {
      try {
        if (EngineLink engine{region, clock}; engine.state()) awaited.push_back(std::move(engine));
      } catch (const Unavailable&) {
        continue;  // its process has ended
      }
    }
    for (const auto deadline = Clock::now() + patience; Clock::now() < deadline;) {
      std::erase_if(awaited,
                    [](EngineLink& engine) { return engine.poll(&region::Engine::flush); });
      if (awaited.empty()) return;
      std::this_thread::sleep_for(500us);
    }
  }
};

}  // namespace

std::unique_ptr<Source> start_gperftools_sampler(const Sampling& sampling) {
  return std::make_unique<GperftoolsSampler>(sampling);
}

}  // namespace profpack
