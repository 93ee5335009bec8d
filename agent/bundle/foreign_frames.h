// Makes a canonical profile from elsewhere look like one of profpack's own.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/formats/profile_builder.h"
#include "collectors/symbols/module_symbols.h"
#include "proto/manifest.pb.h"

namespace profpack {

// Gives lines to the locations that have none. The innermost inlined function comes first.
using FrameNamer = std::function<std::vector<SourceFrame>(const pprof::Location&)>;
void name_frames(pprof::Profile& profile, const FrameNamer& names_of);

// An allocator's own stacks start inside it. This makes those of a heap profile start at its
// caller.
void drop_allocator_frames(pprof::Profile& profile);

// Calls the frames that are still nameless `module+0xoffset` or `0xaddress`, and puts the
// profile's sample types, total and share of names in its entry.
void finish_profile(pprof::Profile& profile, manifest::Profile& entry);
// The sum of the column that pprof opens on, and its unit.
void set_total(manifest::Profile& entry, const pprof::Profile& profile);

// The module of a frame that is called `module+0xoffset`. Empty for any other frame.
std::optional<std::string_view> module_of_unnamed(std::string_view frame);

// The share of frames that have a name, weighted by the first column as in a capture. `is_named`
// gives 1 or 0 for a location, or nothing if it does not count.
std::optional<double> named_share(
    const pprof::Profile& profile,
    const std::function<std::optional<double>(const pprof::Location&)>& is_named);

// The file name of its first mapping, which pprof takes for the program. May be empty.
std::string program_of(const pprof::Profile& profile);

}  // namespace profpack
