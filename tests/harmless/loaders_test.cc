// One LD_PRELOAD reaches programs of every kind, and each must run as it would without it.
#include "../libcs/libcs.h"

namespace profpack::test {

TEST_SUITE_BEGIN("harmless-filters");

TEST_CASE("a program on any libc runs the same") {
  Libc::each().compile("tests/harmless/portable.c", "app");
  const Result plain = run({"./app"});
  REQUIRE_MESSAGE(plain.status == 7, plain.err);
  const Arguments shell{"sh", "-c", "./app; exit $?"};
  const Arguments highest{"--heap-rate", "1", "--block-rate", "1ns"};
  const Arguments quiet_run{profpack(), "run", "--quiet", "--cpu-source", "timer", "-o", "b.tar"};
  for (const Arguments& way : {with_probe(shell), quiet_run + highest + Arguments{"--", "./app"}}) {
    const Result result = run(way);
    CHECK(result.status == plain.status);
    CHECK(result.out == plain.out);
    CHECK(result.err == "");
  }
}

TEST_CASE("the probe and the library ask for no symbol version, nor for libstdc++") {
  const std::string library = fs::path{probe_library()}.parent_path() / "../libprofpack.so";
  for (const std::string& file : {probe_library(), library}) {
    CHECK(!contains(run({"readelf", "-dW", file}).out, "VERNEED"));
    CHECK(!contains(run({"nm", "-Du", file}).out, " _Z"));
  }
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
