// These take a canonical profile, as ProfileBuilder and decode_profile give.
#pragma once

#include "agent/formats/profile_builder.h"

namespace profpack {

// The column that pprof opens on.
int shown_column(const pprof::Profile& profile);

double total_of(const pprof::Profile& profile, int column);

inline const std::string& text_at(const pprof::Profile& profile, std::int64_t index) {
  return profile.string_table(static_cast<int>(index));
}

}  // namespace profpack
