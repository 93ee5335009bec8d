// The values that come with the timers' signal, by which the probe and the agent recognise it.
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
  std::uint32_t thread;  // the number of the thread's side stack
};

// An agent's signal also has the code SI_TIMER: an exec discards only pending timer signals, and
// any other would kill the new program.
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
