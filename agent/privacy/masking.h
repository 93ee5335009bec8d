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

}  // namespace profpack
