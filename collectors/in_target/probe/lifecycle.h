#pragma once

namespace profpack::probe {

// Call once libc has started. A program that does not start through libc gets no timers: its
// runtime sets up signals by inline system calls, and would not expect them.
void before_main();

// A sanitizer's runtime intercepts libc as the probe does, and is not ready as early.
bool has_sanitizer();

}  // namespace profpack::probe
