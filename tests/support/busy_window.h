#pragma once

#include <cmath>

#include "testing.h"

namespace profpack::test {

// A capture that lasts until the target has used this much CPU time, however busy the machine is.
inline OpenedBundle capture_work(const Child& target, double cpu_ns, const Arguments& options = {},
                                 const Confinement& confinement = {}) {
  OpenCapture open{target, options, confinement};
  const double before = cpu_ns_of(target.pid());
  wait_until("the work", [&] { return cpu_ns_of(target.pid()) > before + cpu_ns; });
  return open.end();
}

// The known split of the targets' `heavy` and `light`, in more than so many samples.
inline void check_three_to_one(const OpenedProfile& cpu, double least_samples) {
  const double heavy = cpu.under("heavy").total("samples");
  const double both = heavy + cpu.under("light").total("samples");
  REQUIRE(both > least_samples);
  CHECK_NEAR(heavy / both, 0.75, kSigmas * std::sqrt(0.75 * 0.25 / both));
}

}  // namespace profpack::test
