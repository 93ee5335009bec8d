// A command line, without what looks like a secret. docs/bundle.md has the rules.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace profpack {

inline constexpr std::string_view kMask = "***";

// Splits the contents of /proc/PID/cmdline.
std::vector<std::string> split_arguments(std::string_view nul_separated);

// The program comes first. In doubt, a value is masked.
std::vector<std::string> masked_arguments(const std::vector<std::string>& arguments);

// A path, a message or the like, as if it were one argument.
std::string masked_value(std::string_view value);

// A log or a configuration file: each line as a value, and a secret that spans lines as a whole.
// Colours go, and other control characters become \xNN.
std::string masked_lines(std::string_view text);

}  // namespace profpack
