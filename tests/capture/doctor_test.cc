#include <regex>

#include "testing.h"

namespace profpack::test {
namespace {

std::string row_of(const Result& result, const std::string& profile) {
  std::smatch match;
  REQUIRE_MESSAGE(std::regex_search(result.out, match, std::regex{"\n" + profile + " +(.*)"}),
                  result.out, result.err);
  return match[1];
}

}  // namespace

TEST_SUITE_BEGIN("doctor");

TEST_CASE("doctor names the sources that a capture then uses, and changes nothing") {
  const Confinement host = host_with(each_cpu_source());
  for (const Arguments& command : {Arguments{target("parked")}, with_probe({target("parked")})}) {
    Target parked{command, host};
    const Result result = run({profpack(), "doctor", parked.id()}, host);
    CHECK(result.status == 0);
    const OpenedBundle bundle = capture(parked, {"--cpu", "50ms"}, host);
    for (const auto& entry : bundle.entries) {
      const std::string source = entry.second.source.empty() ? "none" : entry.second.source;
      CHECK_MESSAGE((row_of(result, entry.first) + " ").starts_with(source + " "), result.out);
    }
    CHECK(contains(row_of(result, "heap"), "profpack run --exec") == (command.size() == 1));
    CHECK(row_of(result, "names") == "DWARF");
    CHECK(parked.finish().status == 0);
  }
}

TEST_CASE("doctor gives the step that would unlock more") {
  const Result sealed =
      run({profpack(), "doctor"}, {.refused_syscalls = {SYS_perf_event_open, SYS_ptrace}});
  CHECK(row_of(sealed, "cpu").starts_with("proc"));
  CHECK_CONTAINS(row_of(sealed, "cpu"), "allow perf_event_open in the seccomp profile");
  CHECK(contains(row_of(sealed, "cpu"), "--cap-add PERFMON") == !is_root());
  CHECK_CONTAINS(sealed.out, "seccomp on");

  const Confinement user{.as_ordinary_user = true};
  REQUIRE(run({"strip", "-o", "app", target("heap")}).status == 0);
  Target app{{"./app"}, user};
  CHECK_CONTAINS(row_of(run({profpack(), "doctor", app.id()}, user), "names"), "debug package");
  app.command("hide");
  const Result hidden = run({profpack(), "doctor", app.id()}, user);
  CHECK(hidden.status == 1);
  CHECK_CONTAINS(hidden.err, "not dumpable");
}

TEST_SUITE_END();

}  // namespace profpack::test
