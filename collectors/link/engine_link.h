// The agent's side of the gperftools engine in one process image.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "collectors/base/clock.h"
#include "collectors/link/probe_region.h"
#include "collectors/linux/time_namespace.h"
#include "collectors/region/engine_layout.h"

namespace profpack {

class EngineLink {
 public:
  using Job = region::EngineJob region::Engine::*;

  // A call that takes longer than this is taken to hang.
  static constexpr Duration kLongestCall = 3s;

  // Throws Unavailable if the engine is off.
  EngineLink(std::shared_ptr<const ProbeRegion> region, ForeignClock clock);

  // Empty until the program's libraries have been initialised. Its times are the agent's.
  [[nodiscard]] std::optional<region::Engine> state() const;
  [[nodiscard]] std::string allocator_report() const;

  // The first call requests the job. Call again until true: the job is done, or never will be.
  bool poll(Job job);

  // Keeps the CPU profiler running until the deadline.
  void renew_cpu_lease(Clock::time_point deadline) const;

  void wake() const;

 private:
  [[nodiscard]] region::Offset offset() const;

  std::shared_ptr<const ProbeRegion> region_;
  ForeignClock clock_;
  std::optional<std::uint32_t> ticket_;
};

bool has_engine(const ProbeRegion& region);

Obstacle engine_is_off();
Obstacle engine_hangs();

// Each throws Unavailable, with the reason, if the engine cannot give that profile.
void check_cpu_profiler(const region::Engine& engine);
void check_allocator(const region::Engine& engine, bool needs_sampling);

}  // namespace profpack
