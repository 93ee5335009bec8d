#pragma once

#include "agent/bundle/contents.h"

namespace profpack {

// The one way to a bundle. Puts the entries in order, and adds their checksums, the summary, the
// report and the manifest.
Bundle pack(Contents contents);

}  // namespace profpack
