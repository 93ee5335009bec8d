#include "probe_state.h"

#include <ctime>

namespace profpack::probe {

constinit ProcessState process{};
constinit thread_local ThreadState this_thread{};
constinit bool sandboxed = false;

std::uint64_t monotonic_ns() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * std::uint64_t{1'000'000'000} + now.tv_nsec;
}

std::uint64_t random_word() {
  std::uint64_t& state = this_thread.random;
  if (state == 0) state = region::mix(monotonic_ns(), address_of(&state));
  state += 0xa0761d6478bd642f;
  return region::mix(region::mix(0, state), state >> 29);
}

}  // namespace profpack::probe
