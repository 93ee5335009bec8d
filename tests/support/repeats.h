// tests/run does a quick form of each test, and tests/run-long the whole of it.
#pragma once

#include <cstdlib>
#include <string>

namespace profpack::test {

inline bool is_long_form() {
  return std::getenv("PROFPACK_TEST_LONG") != nullptr;  // NOLINT(concurrency-mt-unsafe)
}

// A program that tests/run-long fetches, because Debian's is too old. Empty without it.
inline std::string newer(const std::string& program) {
  const char* folder = std::getenv("PROFPACK_TEST_NEWER");  // NOLINT(concurrency-mt-unsafe)
  return folder != nullptr ? folder + ("/" + program) : "";
}

inline int repeats(int quick, int long_form) { return is_long_form() ? long_form : quick; }

}  // namespace profpack::test
