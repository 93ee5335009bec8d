#pragma once

#include <cstdint>
#include <optional>

#include "collectors/base/obstacle.h"

namespace profpack {

// The features that a probe has lost to a seccomp filter, from its region's flags.
std::optional<Obstacle> cost_of_filter(std::uint32_t flags);

}  // namespace profpack
