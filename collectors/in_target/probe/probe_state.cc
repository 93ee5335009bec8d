#include "collectors/in_target/probe/probe_state.h"

#include <ctime>

#include "collectors/in_target/probe/hook.h"

namespace profpack::probe {
namespace {

constinit clockid_t own_clock = CLOCK_MONOTONIC;

std::uint64_t read_ns(clockid_t clock) {
  timespec now{};
  call_libc<"clock_gettime">(clock, &now);
  return nanoseconds_in(now);
}

}  // namespace

constinit ProcessState process{};
constinit thread_local ThreadState this_thread{};

std::uint64_t coarse_unix_ns() { return read_ns(CLOCK_REALTIME_COARSE); }

std::uint64_t monotonic_ns(std::uint64_t earliest_ns) {
  return std::max(read_ns(load(own_clock)), earliest_ns);
}

bool has_lapsed(const region::Injection& lease) {
  return load(lease.stays) == 0 && coarse_unix_ns() >= load(lease.lapse_unix_ns);
}

void use_coarse_clock() {
  store(own_clock, CLOCK_MONOTONIC_COARSE);
  if (const RegionGuard guard; guard) guard.set_flag(region::kCoarseClock);
}

std::uint64_t random_word() {
  std::uint64_t& state = this_thread.random;
  if (state == 0) state = region::mix(monotonic_ns(), address_of(&state));
  state += 0xa0761d6478bd642f;
  return region::mix(region::mix(0, state), state >> 29);
}

}  // namespace profpack::probe
