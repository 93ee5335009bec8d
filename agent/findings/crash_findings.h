#pragma once

#include "agent/encoding/profile_encoder.h"
#include "agent/findings/finding.h"

namespace profpack {

// For symbolize. New names can reveal that the first frames were a runtime's, so those go.
void rename_crash(manifest::Finding& finding, const FrameRenamer& rename);

// Adds the crashes of `other`, which has the same signature, to those of `finding`.
void add_crashes(manifest::Finding& finding, const manifest::Crash& other, std::uint32_t hosts);

}  // namespace profpack
