#pragma once

#include <string>

#include "raw_trace.h"
#include "symbolizer.h"

namespace profpack {

// A Perfetto trace, not yet compressed.
std::string encode_trace(const RawTrace& trace, Symbolizer& symbolizer);

}  // namespace profpack
