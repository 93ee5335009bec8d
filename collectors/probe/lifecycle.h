#pragma once

namespace profpack::probe {

// Call just before the program adds a seccomp filter. The probe makes no system call afterwards.
void enter_sandbox();

// A sanitizer's runtime intercepts libc as the probe does, and is not ready as early.
bool has_sanitizer();

}  // namespace profpack::probe
