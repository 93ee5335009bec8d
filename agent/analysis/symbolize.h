#pragma once

#include <string>
#include <vector>

#include "agent/analysis/debug_store.h"
#include "agent/bundle/contents.h"

namespace profpack {

struct Symbolized {
  std::vector<std::string> account;  // a line for each module that changed, or should have
  bool is_complete = true;           // no module has unnamed frames for want of a debug file
};

// Gives names, lines and inlined calls to the frames that lack them, with the code that a capture
// uses. Values, labels and addresses stay as they are.
Symbolized symbolize(Contents& contents, DebugStore& store);

}  // namespace profpack
