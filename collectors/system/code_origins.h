// Which package a program or a library is from, and whether it is still the file on the disk.
#pragma once

#include <map>
#include <string>

#include "collectors/target/process_tree.h"

namespace profpack {

struct CodeOrigin {
  std::string package;      // "name version" of the code that runs; may be empty
  std::string_view change;  // "replaced", "deleted" or "written to" since the start; or empty
  std::string successor;    // after a change, the package that is installed now
  bool is_from_other_root = false;  // as a library that was loaded before a chroot
};
using CodeOrigins = std::map<std::string, CodeOrigin>;  // by path

// What is not done by `deadline` stays unknown.
std::map<pid_t, CodeOrigins> code_origins(const ProcessTree& tree, Clock::time_point deadline);

}  // namespace profpack
