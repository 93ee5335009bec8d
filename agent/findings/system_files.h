#pragma once

#include <chrono>
#include <vector>

#include "agent/formats/tar_file.h"
#include "collectors/system/observation.h"

namespace profpack {

// The entries of system/, as plain text. One that would be empty is left out.
std::vector<ArchiveEntry> system_files(const Observation& seen,
                                       std::chrono::system_clock::time_point time);

}  // namespace profpack
