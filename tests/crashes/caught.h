// The crash findings of bundles that the probe's handler gave.
#pragma once

#include "tests/findings/found.h"
#include "tests/schedule/unattended.h"

namespace profpack::test {

inline Arguments under_plain_run(const Arguments& command) {
  return Arguments{profpack(), "run", "-o", "b.tar", "--force", "--quiet", "--"} + command;
}

// The first finding, which must be a critical crash.
inline manifest::Finding crash_in(const OpenedBundle& bundle) {
  const Found found{bundle};
  REQUIRE_MESSAGE(found.has("crash"), found.texts());
  CHECK(found.manifest.findings(0).kind() == "crash");
  CHECK(found.manifest.findings(0).severity() == "critical");
  return found.manifest.findings(0);
}

// Of all the bundles in "kept", by the function that is blamed.
inline std::map<std::string, std::multiset<unsigned>> counts_in_folder() {
  std::map<std::string, std::multiset<unsigned>> counts;
  for (const std::string& name : names_in("kept")) {
    for (const auto& crash : Found{OpenedBundle::from_file("kept/" + name)}.all("crash")) {
      counts[crash.sentence().function()].insert(crash.crash().count());
    }
  }
  return counts;
}

}  // namespace profpack::test
