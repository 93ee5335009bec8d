// What keeps the probe from working in a program, wholly or in part.
#pragma once

#include <cstdint>
#include <optional>

#include "collectors/base/io.h"
#include "collectors/base/obstacle.h"
#include "collectors/linux/file_root.h"

namespace profpack {

// Why the probe cannot profile the program in this file, if the file or its loader shows that.
std::optional<Obstacle> why_unfit_for_probe(const UniqueFd& program, const FileRoot& root);

// The features that a probe has lost to a seccomp filter, from its region's flags.
std::optional<Obstacle> cost_of_filter(std::uint32_t flags);

}  // namespace profpack
