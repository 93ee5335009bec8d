#pragma once

#include <string>

#include "collectors/model/raw_profile.h"
#include "collectors/symbols/symbolizer.h"

namespace profpack {

// The goroutine profile as a dump to read, in the manner of Go's. Threads with the same stack and
// creator share it, each with a line of its own above it.
std::string thread_dump_text(const RawProfile& threads, Symbolizer& symbolizer);

}  // namespace profpack
