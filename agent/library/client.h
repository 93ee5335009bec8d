// This folder is libprofpack, which a program links to profile itself. The heavy work runs in a
// sidecar process; this header sends it requests, and starts it if there is none. Thread-safe.
#pragma once

#include <atomic>
#include <cstdint>
#include <initializer_list>

#include "agent/library/status.h"

struct profpack_cancel {
  std::atomic<bool> is_requested;
};

namespace profpack::library {

struct Question {
  std::initializer_list<const char*> words;  // a verb of the protocol, and its arguments
  std::int64_t window_ns = 0;                // how long the answer is meant to take
  const profpack_cancel* cancel = nullptr;
  bool starts_sidecar = true;
};

// `result` is empty after a failure.
Status ask(const Question& question, profpack_buffer& result);
Status ask(const Question& question);

}  // namespace profpack::library
