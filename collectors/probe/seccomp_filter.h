#pragma once

#include <linux/filter.h>

#include <cstdint>

namespace profpack::probe {

// Both run the filter, and take any verdict that depends on arguments for the worst.
bool may_refuse(const sock_fprog& filter, std::uint32_t syscall);

// Whether it might do worse to one of the probe's system calls than fail it, or fail one that
// undoes another.
bool may_punish_probe(const sock_fprog& filter);

}  // namespace profpack::probe
