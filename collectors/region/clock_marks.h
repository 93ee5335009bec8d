// What the probe's timers and clock leave for others to recognise.
#pragma once

#include <csignal>

#include "collectors/region/region_layout.h"

namespace profpack::region {

enum class Tick : std::uint32_t {
  kPoll = 0x62656c6c,
  kSample = 0x70726f66,
  kStackWanted = 0x7374636b,  // from an agent: "put your stack in the CPU ring"
};

// The value that comes with kSignal.
struct TickValue {
  Tick tick;
  std::uint32_t thread;  // the probe's own number for it
};

// An agent's signal poses as a timer's too, since an exec discards only those, and the new image
// would die of it.
inline bool is_for_probe(const siginfo_t& info) {
  const auto tick = static_cast<Tick>(info.si_value.sival_int);
  return info.si_signo == kSignal && info.si_code == SI_TIMER &&
         (tick == Tick::kPoll || tick == Tick::kSample || tick == Tick::kStackWanted);
}

inline siginfo_t signal_for_probe(Tick tick) {
  siginfo_t info{};
  info.si_signo = kSignal;
  info.si_code = SI_TIMER;
  info.si_value.sival_int = static_cast<int>(tick);
  return info;
}

}  // namespace profpack::region
