#pragma once

#include <optional>

#include "profile_builder.h"
#include "raw_profile.h"
#include "symbolizer.h"

namespace profpack {

struct EncodedProfile {
  pprof::Profile message;
  // Shares, by the first value, of the stacks that reach their thread's first frame and of the
  // frames that have a name. Made-up stacks count for neither; with no others, both are empty.
  std::optional<double> rooted;
  std::optional<double> named;
};

// Names every frame, so that the profile opens without the binaries. The probe's own are left out.
EncodedProfile encode_profile(const RawProfile& raw, Symbolizer& symbolizer);

}  // namespace profpack
