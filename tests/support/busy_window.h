#pragma once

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

}  // namespace profpack::test
