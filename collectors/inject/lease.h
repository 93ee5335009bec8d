// An injected probe samples only while some agent holds a lease on it, unless it was told to stay.
#pragma once

#include <memory>

#include "collectors/base/clock.h"
#include "collectors/link/probe_region.h"

namespace profpack {

struct InjectSettings {
  bool despite_seccomp = false;
  bool stays = false;
  region::Rates rates;  // for a probe that is not sampling yet
};

// The lease that a new probe starts with, which covers the time until a Lease is made.
region::Injection first_lease(const Process& process, bool stays);

class Lease {
 public:
  static constexpr Duration kLength = 3s;
  static constexpr Duration kRenewalInterval = 500ms;

  // Wakes a probe that is not sampling. The region must have been opened for this lease alone.
  Lease(std::shared_ptr<const ProbeRegion> region, const InjectSettings& settings);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  // Releasing the last lease on a probe ends its sampling at once.
  ~Lease();

  void renew() const { hold_for(kLength); }

 private:
  void hold_for(Duration time) const;

  std::shared_ptr<const ProbeRegion> region_;
  region::Offset offset_;
};

}  // namespace profpack
