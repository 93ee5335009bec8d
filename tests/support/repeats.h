// tests/run does a quick form of each test, and tests/run-long the whole of it.
#pragma once

#include <cstdlib>

namespace profpack::test {

inline bool is_long_form() {
  return std::getenv("PROFPACK_TEST_LONG") != nullptr;  // NOLINT(concurrency-mt-unsafe)
}

inline int repeats(int quick, int long_form) { return is_long_form() ? long_form : quick; }

}  // namespace profpack::test
