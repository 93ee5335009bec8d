#pragma once

#include <chrono>
#include <vector>

#include "agent/formats/tar_file.h"
#include "collectors/system/system_facts.h"

namespace profpack {

// The entries of system/, as plain text. One that would be empty is left out.
std::vector<ArchiveEntry> system_files(const SystemFacts& seen,
                                       std::chrono::system_clock::time_point time);

}  // namespace profpack
