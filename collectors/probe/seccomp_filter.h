#pragma once

#include <linux/filter.h>

namespace profpack::probe {

// Whether the filter might do worse to one of the probe's system calls than fail it. It runs the
// filter for each of them, and takes any verdict that depends on arguments for the worst.
bool may_punish_probe(const sock_fprog& filter);

}  // namespace profpack::probe
