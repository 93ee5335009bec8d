// A kernel may lack Yama, so these tests look at what it would be told.
#include "fixtures.h"

namespace profpack::test::fleet {
namespace {

// Whom each process names, a line for each call. The command is a shell that forks once.
std::string ptracers_named(const Arguments& start) {
  const Result result = run(Arguments{"strace", "-f", "-e", "trace=prctl", "-o", "calls"} + start +
                            Arguments{"sh", "-c", "(:); :"});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  return run({"sed", "-n", R"(s/.*(PR_SET_PTRACER, \([A-Z_0-9]*\).*/\1/p)", "calls"}).out;
}

}  // namespace

TEST_SUITE_BEGIN("fleet");

TEST_CASE("a target is opened to the ptracer that the user names, and otherwise to none") {
  const std::string own = std::to_string(getpid());
  const std::string any = "PR_SET_PTRACER_ANY\n";
  const Arguments exec{profpack(), "run", "--exec"};
  CHECK(ptracers_named(exec + Arguments{"--"}).empty());
  CHECK(ptracers_named(exec + Arguments{"--ptracer", own, "--"}) == own + "\n");
  CHECK(ptracers_named(exec + Arguments{"--ptracer", "any", "--"}) == any + any + any);
  CHECK(ptracers_named({"env", "LD_PRELOAD=" + probe_library(), "PROFPACK_PROBE=ptracer=any"}) ==
        any + any);
}

TEST_CASE("--ptracer takes a pid or any, and needs --exec") {
  for (const char* wrong : {"0", "-1", "shell"}) {
    CHECK(run({profpack(), "run", "--exec", std::string{"--ptracer="} + wrong, "--", "true"})
              .status == 2);
  }
  CHECK_CONTAINS(run({profpack(), "run", "--ptracer", "any", "--", "true"}).err, "needs --exec");
}

TEST_SUITE_END();

}  // namespace profpack::test::fleet
