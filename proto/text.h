// Names come from the target and may be any bytes. These keep them text.
#pragma once

#include <string>
#include <string_view>

namespace profpack {

// Valid UTF-8 on one line, safe for a terminal: control characters and stray bytes become \xNN.
std::string printable(std::string_view bytes);

// Editors on Windows put one before UTF-8.
std::string_view without_byte_order_mark(std::string_view text);

}  // namespace profpack
