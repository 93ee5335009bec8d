#pragma once

#include <linux/filter.h>

namespace profpack::probe {

// Call just before the program adds a seccomp filter, or with null for strict mode. If the filter
// might punish one of the probe's system calls, the probe makes none afterwards.
void before_sandbox(const sock_fprog* filter);

// A sanitizer's runtime intercepts libc as the probe does, and is not ready as early.
bool has_sanitizer();

}  // namespace profpack::probe
