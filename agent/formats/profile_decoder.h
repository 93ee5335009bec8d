#pragma once

#include <optional>
#include <string_view>

#include "agent/formats/profile_builder.h"
#include "agent/formats/read_limits.h"

namespace profpack {

// Decodes a stranger's pprof message into a canonical one, which can be indexed without checks:
// - The ids of mappings, locations and functions run from 1 in table order. Every reference to
//   one of them, or to a string, holds; only a location's `mapping_id` may be 0.
// - There is at least one sample type, and each sample has one value for each.
// - Every string is printable().
// Stacks may be empty, values negative, and locations without lines.
//
// Empty if the bytes are no such message at all. Throws Malformed and TooLarge.
std::optional<pprof::Profile> decode_profile(std::string_view bytes, ProfileQuotas& quotas);

}  // namespace profpack
