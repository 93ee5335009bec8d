// agent/encoding: gives a collector's addresses their names, and encodes the result.
#pragma once

#include <optional>

#include "agent/formats/profile_builder.h"
#include "collectors/model/raw_profile.h"
#include "collectors/symbols/symbolizer.h"

namespace profpack {

struct EncodedProfile {
  pprof::Profile message;
  std::vector<std::int64_t> function_offsets;  // for the text forms
  // The shares, weighted by the first value, of stacks that reach their thread's first frame and of
  // frames that have a name. Made-up stacks are left out; empty if there are no others.
  std::optional<double> rooted;
  std::optional<double> named;
};

// Names every frame, so that the profile opens without the binaries. The probe's own are left out.
EncodedProfile encode_profile(const RawProfile& raw, Symbolizer& symbolizer);

// The same names for text and traces: leaf first, and fit to print.
std::vector<SourceFrame> readable_frames(const Stack& stack, Symbolizer& symbolizer);

// The name of the made-up frame that profiles put at this address, if there is one.
std::string_view made_up_frame_at(std::uint64_t address);

}  // namespace profpack
