#pragma once

#include <map>
#include <set>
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

// Fills a command's options. The command line wins, then the PROFPACK_* variables, then a target's
// own table in the file, and last the top of the file.
class Configuration {
 public:
  // `typed` names the options on the command line, which hold their values already.
  // Throws BadInput.
  Configuration(const Command& command, const std::set<std::string>& typed);

  // Adds the line or the variable to a complaint about an option that was not typed.
  [[nodiscard]] std::string locate(const std::string& complaint) const;

 private:
  using Layers = std::vector<const Settings*>;  // the strongest first

  void apply(const Options& options, const Layers& layers);

  std::vector<std::pair<std::string, Setting>> applied_;  // by Option::spelling
};

}  // namespace profpack
