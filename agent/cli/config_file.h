#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/cli/command.h"

namespace profpack {

// An option's value as it would be typed, and where it was found.
struct Setting {
  std::vector<std::string> values;  // "1" or "0" for a flag
  std::string origin;               // empty for the command line
};
using Settings = std::map<std::string, Setting>;  // by Option::key

struct ConfigFile {
  Settings common;
  std::vector<Settings> targets;
};

// Takes the keys of `anywhere` at the top, and those of `for_targets` in each [[targets]] table.
// Throws BadInput, with the line.
ConfigFile read_config_file(const std::string& path, const Options& anywhere,
                            const Options& for_targets);

}  // namespace profpack
