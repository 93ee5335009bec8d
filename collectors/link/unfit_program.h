#pragma once

#include <optional>

#include "collectors/base/io.h"
#include "collectors/base/obstacle.h"
#include "collectors/linux/file_root.h"

namespace profpack {

// Why the probe cannot profile the program in this file, if the file or its loader shows that.
std::optional<Obstacle> why_unfit_for_probe(const UniqueFd& program, const FileRoot& root);

}  // namespace profpack
