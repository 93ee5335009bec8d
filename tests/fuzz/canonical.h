#pragma once

#include <algorithm>

#include "agent/formats/profile_decoder.h"
#include "collectors/base/text.h"
#include "fuzz_target.h"

namespace profpack::fuzz {

// Decoding checks every reference, and changes nothing in a profile that is canonical already.
inline void check_is_canonical_and_named(const pprof::Profile& profile) {
  const std::string encoded = profile.SerializeAsString();
  ProfileQuotas quotas;
  const auto again = decode_profile(encoded, quotas);
  MUST_HOLD(again && again->SerializeAsString() == encoded);
  MUST_HOLD(std::ranges::none_of(
      profile.location(), [](const pprof::Location& location) { return location.line().empty(); }));
}

}  // namespace profpack::fuzz
