#pragma once

#include <cstdint>
#include <string>

#include "agent/bundle/contents.h"

namespace profpack {

enum class Style : std::uint8_t { kPlain, kColored };

// summary.txt: about one screen, the findings first. Its only escape codes are those of the style.
std::string summary_text(const Contents& contents, Style style = Style::kPlain);

}  // namespace profpack
