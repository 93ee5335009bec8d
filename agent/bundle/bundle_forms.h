// The two forms of a bundle: with profpack's manifest, and without it.
#pragma once

#include <optional>

#include "agent/bundle/input_files.h"
#include "agent/bundle/reader.h"

namespace profpack {

// Empty if there is no such manifest; a damaged one is then noted in `input`.
// Throws std::runtime_error for a newer format, for several bundles, and past a limit.
std::optional<Reading> read_own_bundle(InputFiles& input);

// InfluxDB's bundles, loose files, and what is left of a cut bundle. Makes up a manifest from what
// the profiles tell. Throws std::runtime_error if there is no profile.
Reading read_foreign_bundle(InputFiles& input);

// Whether a name or a path can be packed again, and unpacked by anyone, without harm.
bool is_safe_name(std::string_view name);
bool is_safe_path(std::string_view path);

}  // namespace profpack
