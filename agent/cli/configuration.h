#pragma once

#include <set>
#include <string>
#include <vector>

#include "agent/cli/config_file.h"

namespace profpack {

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
