#pragma once

#include <functional>
#include <optional>
#include <string>

#include "collectors/model/raw_profile.h"
#include "collectors/symbols/symbolizer.h"

namespace profpack {

// A Perfetto trace, not yet compressed.
std::string encode_trace(const RawTrace& trace, Symbolizer& symbolizer);

// Puts the frames that `rename` gives, leaf first, in the place of each name. Empty unless the
// trace is one of encode_trace's.
using FrameRenamer = std::function<std::vector<SourceFrame>(const std::string& name)>;
std::optional<std::string> rename_trace_frames(std::string_view trace, const FrameRenamer& rename);

}  // namespace profpack
