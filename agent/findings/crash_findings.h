#pragma once

#include "agent/encoding/profile_encoder.h"
#include "agent/findings/finding.h"

namespace profpack {

// For symbolize. New names can reveal that the first frames were a runtime's, so those go.
void rename_crash(manifest::Finding& finding, const FrameRenamer& rename);

// Makes the finding stand for these crashes, which have its signature.
void set_crash(manifest::Finding& finding, const manifest::Crash& crash);

}  // namespace profpack
