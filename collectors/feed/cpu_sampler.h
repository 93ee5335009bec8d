#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "collectors/base/clock.h"
#include "collectors/base/obstacle.h"
#include "collectors/model/stack.h"

namespace profpack {

struct CpuSample {
  // All but the first come only from a sampler that was asked for switches, and have no stack.
  enum class Event : std::uint8_t { kSample, kSwitchIn, kSwitchOut, kPreempted, kExit };
  ThreadLabel thread;
  Stack stack;  // rooted at kLost for samples that were dropped
  Duration cpu{};
  Clock::time_point time = Clock::now();
  std::string_view source;  // if it is not the sampler's own
  Event event = Event::kSample;
};

// One way of sampling a target's CPU time. It samples from its construction to its destruction,
// and its constructor throws Unavailable if the host or the target rules it out.
class CpuSampler {
 public:
  using Sink = std::function<void(CpuSample)>;

  CpuSampler() = default;
  CpuSampler(const CpuSampler&) = delete;
  CpuSampler& operator=(const CpuSampler&) = delete;
  virtual ~CpuSampler() = default;

  // As the manifest names it.
  [[nodiscard]] virtual std::string_view source() const = 0;
  [[nodiscard]] virtual bool sees_kernel_time() const { return true; }

  // Hands over the samples taken since the last call. Call it again within `patience()`.
  virtual void drain(const Sink& sink) = 0;
  [[nodiscard]] virtual Duration patience() const = 0;

  // The threads and processes that it could not sample.
  [[nodiscard]] virtual std::vector<Obstacle> blind_spots() const = 0;

  // Why perf events were passed over for this source, if they were.
  std::optional<Obstacle> why_not_perf;
};

}  // namespace profpack
