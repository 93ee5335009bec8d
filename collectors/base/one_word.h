#pragma once

#include <string_view>

namespace profpack {

// A copy from a web page or a ticket brings no-break and zero-width spaces along. Control
// characters and invalid UTF-8 count too.
bool has_invisible_character(std::string_view text);

}  // namespace profpack
