// Points in time, as people type them and as bundles hold them.
#pragma once

#include <chrono>
#include <optional>
#include <string_view>

namespace profpack {

using Moment = std::chrono::sys_seconds;

// RFC 3339, with or without its punctuation, or a date, which is UTC's. Empty if it is neither.
std::optional<Moment> parse_stamp(std::string_view text);

// Also Unix seconds, and a duration before now. Throws BadInput, naming `what`.
Moment parse_moment(std::string_view text, std::string_view what);

// The time in the name of a bundle's file or key, if it has one.
std::optional<Moment> moment_in_name(std::string_view name);

}  // namespace profpack
