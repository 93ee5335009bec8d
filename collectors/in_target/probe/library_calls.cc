// What libprofpack asks of the probe. Rates change here, so that they need no sidecar.
#include <utility>

#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/probe_state.h"

using namespace profpack;
using namespace profpack::probe;

// Sets the rates if `next` is given, and reads them. False in a process that has no region.
PROFPACK_HOOK bool profpack_probe_rates(const region::Rates* next, region::Rates* now) {
  const Visit visit;
  if (!visit) return false;
  if (next != nullptr) {
    visit.header().control.set_rates(*next);
    // The caller looks at the rate with its next allocation, and other threads at a checkpoint.
    this_thread.heap_after_countdown += std::exchange(this_thread.heap_countdown, 0);
  }
  *now = visit.rates();
  return true;
}
