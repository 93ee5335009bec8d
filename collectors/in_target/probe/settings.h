#pragma once

#include <cstdint>
#include <optional>

#include "collectors/region/region_layout.h"

namespace profpack::probe {

// What a process knows of its seccomp filters. The programs that it executes inherit the filters,
// and get this mark through their environment.
struct FilterMark {
  std::uint32_t filters;  // how many it accounts for
  std::uint64_t allowed;  // a CallSet
};

// From the environment, as in PROFPACK_PROBE=heap=524288,block=10000,mutex=1.
// The probe has nowhere to complain, so it passes over what it does not understand.
struct Settings {
  region::Rates rates;
  std::uint64_t inbox = 0;  // names the socket of a `profpack run` that wants the region
  std::uint64_t token = 0;  // proves to `run` that this process descends from its command
  bool wants_timers = true;
  bool admits_any_ptracer = false;

  bool may_try_calls = true;  // whether to test an inherited seccomp filter in a child
  std::optional<FilterMark> filter_mark;

  // For the gperftools engine, from variables of their own.
  bool wants_engine = false;
  char* preloads = nullptr;
  std::uint64_t tcmalloc_rate = region::Rates{}.heap_bytes;
};

// Call once, at start-up.
Settings read_settings(char** environment);

// Puts the mark into PROFPACK_PROBE. Call it once libc has started.
void mark_filters(FilterMark mark);

// Turns the gperftools engine off after the next exec, by changing a digit in the environment.
void mark_engine_off_for_next_image();

}  // namespace profpack::probe
