#pragma once

#include <cstdint>
#include <optional>

#include "collectors/base/obstacle.h"

namespace profpack {

// What a probe does without because of a seccomp filter, by the flags of its region.
std::optional<Obstacle> cost_of_filter(std::uint32_t flags);

}  // namespace profpack
