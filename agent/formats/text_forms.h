// Go's text forms of profiles: what `debug=1` gives.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "agent/formats/profile_builder.h"

namespace profpack {

// For each location in order, its offset from its function's start; negative if it has no name.
using FunctionOffsets = std::span<const std::int64_t>;

// debug=1. `name` is the profile's. Values are already scaled, and the header tells pprof so.
std::string to_legacy_text(std::string_view name, const pprof::Profile& profile,
                           FunctionOffsets offsets);

}  // namespace profpack
