#pragma once

#include <string>
#include <string_view>

namespace profpack {

std::string gzip(std::string_view bytes);

}  // namespace profpack
