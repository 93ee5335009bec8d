#pragma once

#include "agent/library/text.h"

namespace profpack::library {

// The `profpack` program: the one that PROFPACK_SIDECAR names, unless the host is setuid or the
// like, or else the one that was installed or built with this library. Null without memory.
Text program_path();

}  // namespace profpack::library
