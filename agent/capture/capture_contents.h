#pragma once

#include "agent/bundle/contents.h"
#include "agent/capture/pipeline.h"
#include "collectors/symbols/symbolizer.h"

namespace profpack {

// Names and encodes the profiles, and says in the manifest what became of each. Adds the findings
// and system/, and anonymizes it all if the request said so. Move the capture in, so that its raw
// profiles can be freed on the way.
Contents contents_of(Capture capture, SymbolCache& symbols);

// That for one profile.
void add_outcome(Contents& contents, const Outcome& outcome, Symbolizer& symbolizer);

}  // namespace profpack
