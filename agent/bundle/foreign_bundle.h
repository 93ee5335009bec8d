// Profiles with no manifest: InfluxDB's bundles, loose files, and what is left of a cut bundle.
#pragma once

#include "agent/bundle/input_files.h"
#include "agent/bundle/reader.h"

namespace profpack {

// Makes up a manifest from what the profiles tell. Throws std::runtime_error if there is none.
Reading read_foreign_bundle(InputFiles& input);

}  // namespace profpack
