#pragma once

#include <string>
#include <string_view>

namespace profpack {

// A C++ or Rust linker name as its author wrote it, without parameters. The compiler's suffixes
// for parts and copies of a function (.cold, .isra.0) are dropped, so that they add up.
std::string display_name(std::string_view symbol);

}  // namespace profpack
