#pragma once

#include <string>

namespace profpack {

// The path of this installation's probe. Throws if it is not where it belongs.
std::string find_probe();

// The part of that file that the dynamic loader reads, without symbols and debug data.
std::string loadable_probe();

}  // namespace profpack
