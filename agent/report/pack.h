// agent/report: draws the summary and the HTML page from a bundle's contents, and packs them.
#pragma once

#include "agent/bundle/contents.h"

namespace profpack {

// Puts the entries in order, and adds their checksums, the summary, the report and the manifest.
Bundle pack(Contents contents);

}  // namespace profpack
