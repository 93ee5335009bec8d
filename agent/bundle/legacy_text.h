// The text forms of profiles: Go's debug=1, and gperftools' heap, growth and contention.
#pragma once

#include <optional>
#include <string_view>

#include "agent/bundle/profile_parser.h"

namespace profpack {

// Values are scaled as pprof scales them. Unlike pprof, this keeps the names and labels that Go
// writes in comments. Empty if the text is in no such form. Throws Malformed and TooLarge.
std::optional<ParsedProfile> parse_legacy_text(std::string_view text, ProfileQuotas& quotas);

// Removes the first line, however it ends, and returns it without the white space around it.
std::string_view take_line(std::string_view& text);

}  // namespace profpack
