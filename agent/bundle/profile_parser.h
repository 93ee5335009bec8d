// One profile, in any form that pprof reads.
#pragma once

#include <string>
#include <string_view>

#include "agent/formats/profile_builder.h"
#include "agent/formats/read_limits.h"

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

}  // namespace profpack
