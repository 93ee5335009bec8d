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

  bool is_sandboxed = false;

  // For the gperftools engine, from variables of their own.
  bool wants_engine = false;
  char* preloads = nullptr;
  std::uint64_t tcmalloc_rate = region::Rates{}.heap_bytes;
};

// Call once, at start-up.
Settings read_settings(char** environment);

// The next image inherits a seccomp filter, and learns of it from one digit of its environment.
// The first turns "sandboxed=0" into 1, so that its probe makes no system call either. The second
// turns off its gperftools engine.
void mark_sandboxed_for_next_image();
void mark_engine_off_for_next_image();

}  // namespace profpack::probe
