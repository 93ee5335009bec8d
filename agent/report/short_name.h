#pragma once

#include <string>
#include <string_view>

namespace profpack {

// A function's name as it fits beside others. A long one has "<>" for its template arguments, or
// loses the folders of its Go package.
std::string short_name(std::string_view name);

}  // namespace profpack
