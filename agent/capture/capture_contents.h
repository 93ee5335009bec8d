#pragma once

#include "agent/bundle/contents.h"
#include "agent/capture/pipeline.h"
#include "collectors/symbols/symbol_cache.h"

namespace profpack {

// Names and encodes the profiles, and says in the manifest what became of each. Adds the findings
// and system/, and anonymizes it all if the request said so.
Contents contents_of(const Capture& capture, SymbolCache& symbols);

}  // namespace profpack
