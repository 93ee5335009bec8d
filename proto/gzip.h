#pragma once

#include <string>
#include <string_view>

namespace profpack {

// The comment goes into the header, where it can be read without unpacking anything.
std::string gzip(std::string_view bytes, std::string comment = {});

}  // namespace profpack
