#pragma once

#include "collectors/profiles/collector.h"

namespace profpack {

// If the request says so, injects or wakes the probes, which sample for as long as this lives.
class InjectedProbes {
 public:
  // Records in `context.not_injected` which processes got no probe, and why.
  explicit InjectedProbes(Context& context);
  InjectedProbes(const InjectedProbes&) = delete;
  InjectedProbes& operator=(const InjectedProbes&) = delete;
  ~InjectedProbes();

 private:
  std::stop_source done_;
  std::future<void> keeper_;
};

}  // namespace profpack
