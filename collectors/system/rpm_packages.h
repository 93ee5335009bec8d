#pragma once

#include "collectors/system/packages.h"

namespace profpack {

// Of those paths whose file is still as rpm installed it in that root, from exactly one package.
// Damage or the deadline ends the search, with what was certain by then.
PackagesByPath search_rpm(const FileRoot& root, const std::set<std::string>& paths,
                          Clock::time_point deadline);

}  // namespace profpack
