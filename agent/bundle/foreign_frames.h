// Makes a canonical profile from elsewhere look like one of profpack's own.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "agent/formats/profile_builder.h"
#include "proto/manifest.pb.h"

namespace profpack {

struct FrameName {
  std::string name;
  std::string system_name;
};

// Gives lines to the locations that have none. The innermost inlined function comes first.
using FrameNamer = std::function<std::vector<FrameName>(const pprof::Location&)>;
void name_frames(pprof::Profile& profile, const FrameNamer& names_of);

// tcmalloc's stacks start inside itself. This makes those of a heap profile start at its caller.
void drop_allocator_frames(pprof::Profile& profile);

// Calls the frames that are still nameless `module+0xoffset` or `0xaddress`, and puts the
// profile's sample types, total and share of names in its entry.
void finish_profile(pprof::Profile& profile, manifest::Profile& entry);

// The file name of its first mapping, which pprof takes for the program. May be empty.
std::string program_of(const pprof::Profile& profile);

}  // namespace profpack
