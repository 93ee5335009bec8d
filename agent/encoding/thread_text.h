#pragma once

#include <span>
#include <string>

#include "collectors/model/raw_profile.h"
#include "collectors/symbols/symbolizer.h"

namespace profpack {

// The goroutine profile as a dump to read, in the manner of Go's. Threads with the same stack and
// creator share it, each with a line of its own above it.
std::string thread_dump_text(const RawProfile& threads, Symbolizer& symbolizer);

// Its parts: two lines for each frame, and the two that name a thread's creator, if any do.
std::string frames_text(std::span<const SourceFrame> frames);
std::string creator_text(std::span<const SourceFrame> creator);

}  // namespace profpack
