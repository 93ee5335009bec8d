// Quantities as people type and read them. A parser throws BadInput, prefixed with `what`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "collectors/base/clock.h"
#include "collectors/base/text.h"

namespace profpack {

// Go's form only, such as "1m30s", "-5ms" or "0". Empty if it is not that.
std::optional<Duration> parse_go_duration(std::string_view text);

// Also takes a bare number as seconds, "d" and "w" for days and weeks, and spaces before a unit.
Duration parse_duration(std::string_view text, std::string_view what, Duration limit);

// "4096", "512KiB", "1.5 MB" or "2G". kB, MB, GB and TB are decimal; the other units are binary.
std::uint64_t parse_size(std::string_view text, std::string_view what, std::uint64_t limit);

std::uint64_t parse_count(std::string_view text, std::string_view what, std::uint64_t least,
                          std::uint64_t limit);

// "90%" or "12.5 %".
double parse_percent(std::string_view text, std::string_view what, int limit);

// Rounded to three digits, for display.
std::string about_duration(Duration duration);
std::string about_size(double bytes);

// Without rounding, in a form that the parsers accept.
std::string exact_duration(Duration duration);
std::string exact_size(std::uint64_t bytes);

}  // namespace profpack
