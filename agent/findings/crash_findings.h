#pragma once

#include "agent/findings/finding.h"

namespace profpack {

// Adds the crashes of `other`, which has the same signature, to those of `finding`.
void add_crashes(manifest::Finding& finding, const manifest::Crash& other, std::uint32_t hosts);

}  // namespace profpack
