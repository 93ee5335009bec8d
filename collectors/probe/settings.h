#pragma once

#include <cstdint>

#include "region_layout.h"

namespace profpack::probe {

// From the environment, as in PROFPACK_PROBE=heap=524288,block=10000,mutex=1.
// The probe has nowhere to complain, so it passes over what it does not understand.
struct Settings {
  region::Rates rates;
  std::uint64_t inbox = 0;  // names the socket of a `profpack run` that wants the region
  std::uint64_t token = 0;  // shows that socket that this process descends from its command

  // The digit in "sandboxed=0". The probe sets it when the program adds a dangerous filter, so that
  // the probe of the next image, which inherits both, makes no system call either.
  char* sandbox_mark = nullptr;

  // For the gperftools engine, from variables of their own.
  char* engine_mark = nullptr;  // the digit in PROFPACK_GPERFTOOLS=1; null if the engine is off
  char* preloads = nullptr;
  std::uint64_t tcmalloc_rate = region::Rates{}.heap_bytes;
};

Settings read_settings(char** environment);

}  // namespace profpack::probe
