#pragma once

#include <linux/filter.h>

#include "collectors/in_target/probe/system_calls.h"

namespace profpack::probe {

// Runs the filter for each of the probe's calls. A verdict that depends on arguments is a refusal.
CallSet calls_allowed_by(const sock_fprog& filter);

}  // namespace profpack::probe
