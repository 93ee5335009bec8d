// Names come from the target and may be any bytes. These keep them text.
#pragma once

#include <string>
#include <string_view>

namespace profpack {

// Valid UTF-8 on one line, safe for a terminal: control characters and stray bytes become \xNN.
std::string printable(std::string_view bytes);

}  // namespace profpack
