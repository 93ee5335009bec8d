// A case that cannot run on this machine is reported as skipped, with the reason.
#pragma once

#include <string>

namespace profpack::test {

// The case counts as skipped, unless another of its subcases runs.
void skip(const std::string& need);
// Reports that a case which does run leaves something out.
void skip_part(const std::string& need);

}  // namespace profpack::test

// Leaves the case unless the condition holds. `need` completes "it needs ...".
#define SKIP_UNLESS(condition, need)     \
  do {                                   \
    if (condition) break;                \
    return ::profpack::test::skip(need); \
  } while (false)
