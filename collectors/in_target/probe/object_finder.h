// Finds the loaded object that contains an address, without the loader's lock.
#pragma once

#include <link.h>

#include <cstdint>

#include "collectors/unwind/eh_frame.h"

namespace profpack::probe {

struct LoadedObject {
  const link_map* module = nullptr;
  unwind::AddressRange range;
  std::uint64_t eh_frame_header = 0;
};

// Call at start-up, before the function below.
void learn_lasting_objects();

// Empty if there is none. Signal-safe.
LoadedObject object_at(const void* address);

}  // namespace profpack::probe
