#pragma once

#include <string>

#include "testing.h"

namespace profpack::test {

// Gives the script's output, and fails the test if the script fails.
inline std::string shell(const std::string& script) {
  const Result result = run({"bash", "-ec", script});
  REQUIRE_MESSAGE(result.status == 0, script, ": ", result.err);
  return result.out;
}

}  // namespace profpack::test
