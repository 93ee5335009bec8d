#pragma once

#include "contents.h"
#include "pipeline.h"
#include "symbol_cache.h"

namespace profpack {

// Names and encodes the profiles, and says in the manifest what became of each.
Contents contents_of(const Capture& capture, SymbolCache& symbols);

}  // namespace profpack
