#pragma once

namespace profpack::probe {

// Call just before the program adds a seccomp filter. The probe makes no system call afterwards.
void enter_sandbox();

}  // namespace profpack::probe
