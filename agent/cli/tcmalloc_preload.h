// Which tcmalloc a command would get, by asking the loader. No code of the command's runs.
#pragma once

#include <string>

#include "collectors/base/obstacle.h"

namespace profpack {

// Whether it links a build that can sample. `program` is a path, or a name to be found in PATH.
bool links_tcmalloc(const std::string& program);

bool can_preload_tcmalloc();
Obstacle no_tcmalloc();

}  // namespace profpack
