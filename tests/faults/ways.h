// The ways of collecting, and what the tests of faults ask of each.
#pragma once

#include <random>

#include "collectors/base/clock.h"
#include "testing.h"

namespace profpack::test::faults {

struct Way {
  std::string name;
  Arguments target;   // steady, with the probe if this way needs it
  Arguments options;  // of the capture
  Confinement host;   // for both

  // Under the probe, every allocation and wait is sampled.
  static Way named(const std::string& name);
};

// Runs the case once for each way that this machine allows.
Way each_way();

// Sleeps for a random time up to `longest`: the moment is the test's subject.
void await_random_moment(std::mt19937& random, Duration longest);

// More than a capture of a small program takes, even under a sanitizer.
inline constexpr double kOrdinaryMib = 700;

struct Measured {
  OpenedBundle bundle;
  double peak_mib;  // of the agent's resident memory
};

// The capture must succeed, with no collector failed or left behind.
Measured measured_capture(const Child& target, const Arguments& options,
                          const Confinement& host = {});

}  // namespace profpack::test::faults
