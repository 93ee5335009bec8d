#pragma once

#include <functional>
#include <string>

namespace profpack {

// Offers `accept` a descriptor for each file that the path may mean, until it returns true.
// The descriptor is valid only during that call.
using FileFinder =
    std::function<void(const std::string& path, const std::function<bool(int)>& accept)>;

}  // namespace profpack
