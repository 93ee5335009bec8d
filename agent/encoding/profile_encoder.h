// agent/encoding: gives a collector's addresses their names, and encodes the result.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "agent/formats/profile_builder.h"
#include "collectors/model/raw_profile.h"
#include "collectors/symbols/symbolizer.h"

namespace profpack {

struct EncodedProfile {
  PackedProfile message;
  std::vector<std::int64_t> function_offsets;  // for the text forms
  // The shares, weighted by the first value, of stacks that reach their thread's first frame and of
  // frames that have a name. Made-up stacks are left out; empty if there are no others.
  std::optional<double> rooted;
  std::optional<double> named;
  std::optional<double> inferred;  // of stacks with a step that had no table
};

// Names every frame, so that the profile opens without the binaries. The probe's own are left out.
EncodedProfile encode_profile(const RawProfile& raw, Symbolizer& symbolizer);

// The gzipped file of a profile or of a trace, as a client gets it.
std::string profile_file(const RawProfile& raw, SymbolCache& symbols);

// The same names for text and traces: leaf first, and fit to print.
std::vector<SourceFrame> readable_frames(const Stack& stack, Symbolizer& symbolizer);

// The name of the made-up frame that profiles put at this address, if there is one.
std::string_view made_up_frame_at(std::uint64_t address);

// The goroutine profile as a dump to read, in the manner of Go's. Threads with the same stack and
// creator share it, each with a line of its own above it.
std::string thread_dump_text(const RawProfile& threads, Symbolizer& symbolizer);

// A Perfetto trace, not yet compressed.
std::string encode_trace(const RawTrace& trace, Symbolizer& symbolizer);

// Puts the frames that `rename` gives, leaf first, in the place of each name. Empty unless the
// trace is one of encode_trace's.
using FrameRenamer = std::function<std::vector<SourceFrame>(const std::string& name)>;
std::optional<std::string> rename_trace_frames(std::string_view trace, const FrameRenamer& rename);

}  // namespace profpack
