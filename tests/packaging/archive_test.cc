#include "testing.h"

namespace profpack::test {

TEST_SUITE_BEGIN("archive");

// The glibcs have to be fetched, so tests/run-long has those.
TEST_CASE("the archive works in a root that has only musl") {
  SKIP_UNLESS(is_root() && !is_agent_sanitized(), "root, and the ordinary build");
  const fs::path build = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  const Result result =
      run({"env", "BUILD=" + build.string(), source_file("tests/packaging/archive"), "musl"});
  CHECK_MESSAGE(result.status == 0, result.out, result.err);
}

TEST_SUITE_END();

}  // namespace profpack::test
