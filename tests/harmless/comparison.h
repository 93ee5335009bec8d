// Plays the programs in scenes/ with and without the probe.
#pragma once

#include <set>

#include "testing.h"

namespace profpack::test {

struct Setting {
  std::string ahead;   // libraries preloaded before the probe
  std::string behind;  // and after it
  std::string program = "scenes";
  std::string rates = "heap=1,block=1,mutex=1";
  Confinement confinement;
};

Arguments plain(const Arguments& scene, const Setting& setting = {});
Arguments probed(const Arguments& scene, const Setting& setting = {});

// Every system call that the probe may make. A change to this list is a change to its design.
std::set<std::string> calls_of_the_probe();

// Requires that the scene succeeds, and prints the same with the probe as without it. It does so
// on each libc, unless the setting has a library that is built only for this machine's.
void check_unchanged(const Arguments& scene, const Setting& setting = {});

// Plays it under `profpack run` with every rate at its highest, and requires that it succeeds.
OpenedBundle profile_scene(const Arguments& scene, const Arguments& options,
                           const std::string& preloads = "");

}  // namespace profpack::test
