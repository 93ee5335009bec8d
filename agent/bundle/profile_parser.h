// One profile, in any form that pprof reads.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "manifest.pb.h"
#include "profile_builder.h"
#include "read_limits.h"

namespace profpack {

struct ParsedProfile {
  pprof::Profile message;  // canonical, as profile_decoder.h defines it
  std::string kind;        // such as cpu or heap; empty if the contents do not tell
  std::string gap;         // why it is not whole
  std::string note;        // what else a reader should know
};

// Throws Malformed, with the cause and the cure, and TooLarge.
ParsedProfile parse_profile(std::string_view bytes, ProfileQuotas& quotas);

bool is_go_trace(std::string_view bytes);

// Adds a function and a line to each location that has none. `name_of` may return an empty name,
// to leave one as it is.
struct FrameName {
  std::string name;
  std::string system_name;
};
void name_frames(pprof::Profile& profile,
                 const std::function<FrameName(const pprof::Location&)>& name_of);

// Calls the nameless `module+0xoffset`, or `0xaddress`, and describes the profile in its entry.
// What the entry already says about names is kept.
void finish_profile(pprof::Profile& profile, manifest::Profile& entry);

// The file name of its first mapping, which pprof takes for the program. May be empty.
std::string program_of(const pprof::Profile& profile);

std::string profile_path(std::string_view name);

}  // namespace profpack
