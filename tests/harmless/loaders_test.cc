// One LD_PRELOAD reaches programs of every kind, and each must run as it would without it.
#include <cstdlib>

#include "testing.h"

namespace profpack::test {
namespace {

// tests/run-long sets it to the folder of a glibc before 2.35.
const char* old_glibc() {
  return std::getenv("PROFPACK_TEST_OLD_GLIBC");  // NOLINT(concurrency-mt-unsafe)
}

void compile(const Arguments& compiler) {
  const Result result =
      run(compiler + Arguments{"-O2", "-o", "app", source_file("tests/harmless/portable.c"),
                               "-pthread", "-ldl"});
  REQUIRE_MESSAGE(result.status == 0, result.err);
}

void check_runs_the_same(const Arguments& command, const std::string& reason) {
  const Result plain = run(command);
  REQUIRE_MESSAGE(plain.status == 7, plain.err);
  const Arguments shell{"sh", "-c", R"("$@"; exit $?)", "sh"};
  const Arguments quiet_run{profpack(), "run", "--quiet", "-o", "b.tar", "--"};
  for (const Arguments& way : {with_probe(shell + command), quiet_run + command}) {
    const Result result = run(way);
    CHECK(result.status == plain.status);
    CHECK(result.out == plain.out);
    CHECK(result.err == "");
  }
  CHECK_CONTAINS(OpenedBundle::from_file("b.tar")["heap"].reason, reason);

  const Target living{with_probe(command)};
  CHECK_CONTAINS(capture(living)["heap"].reason, reason);
}

}  // namespace

TEST_SUITE_BEGIN("harmless-filters");

TEST_CASE("a musl program runs the same, and the bundle names musl") {
  compile({"musl-gcc"});
  check_runs_the_same({"./app"}, "musl");
}

TEST_CASE("a program on an old glibc runs the same, and the bundle says how old") {
  SKIP_UNLESS(old_glibc() != nullptr, "an old glibc in PROFPACK_TEST_OLD_GLIBC");
  const std::string root = old_glibc();
  const std::string libraries = root + "/lib64";
  compile({"cc", "--sysroot=" + root, "-B" + root + "/usr/lib64", "-L" + libraries,
           "-Wl,--dynamic-linker=" + libraries + "/ld-linux-x86-64.so.2",
           "-Wl,--disable-new-dtags,-rpath," + libraries});
  check_runs_the_same({"./app"}, "older than 2.35");
}

TEST_CASE("the probe asks for no symbol version, which an older libc might lack") {
  CHECK(!contains(run({"readelf", "-dW", probe_library()}).out, "VERNEED"));
}

TEST_CASE("a 32-bit or a static program runs, and the bundle says why it has no heap") {
  const bool is_static = each_of({"32-bit", "static"}) == "static";
  // glibc is also a program, which prints its version.
  const Arguments command =
      is_static ? Arguments{target("busy-static"), "brief"} : Arguments{"/lib32/libc.so.6"};
  const Result result = run(Arguments{profpack(), "run", "-o", "b.tar", "--"} + command);
  CHECK(result.status == 0);
  CHECK(result.out == run(command).out);
  CHECK_CONTAINS(OpenedBundle::from_file("b.tar")["heap"].reason,
                 is_static ? "it is a static program" : "it is a 32-bit program");
}

TEST_SUITE_END();

}  // namespace profpack::test
