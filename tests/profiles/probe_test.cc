#include <sstream>

#include "testing.h"

namespace profpack::test {

TEST_SUITE_BEGIN("probe");

TEST_CASE("ordinary programs behave the same with all sampling at its highest") {
  const std::string hazard = each_of({"forks", "loader", "results", "cancellation", "fibers",
                                      "descriptors", "sandbox", "signals", "signal-waiter"});
  const Arguments command{target("hazards"), hazard};
  for (const std::string allocator : {"", "libjemalloc.so.2", "libtcmalloc.so.4"}) {
    CAPTURE(allocator);
    // tcmalloc's usual unwinder hangs by itself in a program that reuses its descriptors.
    const Arguments preload{"env", "TCMALLOC_STACKTRACE_METHOD=libgcc", "LD_PRELOAD=" + allocator};
    if (hazard == "results" && !allocator.empty()) continue;  // it expects glibc's own
    REQUIRE(run(preload + command).status == 0);
    const Result result =
        run(preload +
            Arguments{profpack(), "run", "-o", "b.tar", "--force", "--heap-rate", "1",
                      "--block-rate", "1ns", "--cpu-source", "timer", "--cpu-hz", "1000", "--"} +
            command);
    CHECK_MESSAGE(result.status == 0, result.err);
    CHECK(OpenedBundle::from_file("b.tar").profile("allocs").total() > 0);
  }
}

TEST_CASE("an image that inherits a deadly seccomp filter runs") {
  CHECK(
      run({profpack(), "run", "-o", "b.tar", "--", target("hazards"), "sandbox-and-exec"}).status ==
      0);
}

TEST_CASE("a program built with a sanitizer runs, and has no heap profile") {
  const Result result = run({profpack(), "run", "-o", "b.tar", "--",
                             target(each_of({"busy-address", "busy-thread"})), "brief"});
  CHECK_MESSAGE(result.status == 0, result.err);
  CHECK(result.err.starts_with("cpu "));
  CHECK_CONTAINS(OpenedBundle::from_file("b.tar")["heap"].reason, "sanitizer");
}

TEST_CASE("a C program gains no operator new, and its C++ plugin is profiled") {
  const Result result = run({profpack(), "run", "-o", "b.tar", "--heap-rate", "1", "--",
                             target("c_host"), target("plugin-a.so")});
  CHECK(result.status == 0);
  CHECK(OpenedBundle::from_file("b.tar").profile("heap").under("work_of_a").total() == 1'000'001);
}

TEST_CASE("the probe needs only libc") {
  std::istringstream words{run({"objdump", "-p", probe_library()}).out};
  std::vector<std::string> needed;
  for (std::string word; words >> word;) {
    if (word == "NEEDED" && words >> word && !word.starts_with("ld-linux")) needed.push_back(word);
  }
  CHECK(needed == std::vector<std::string>{"libc.so.6"});
}

TEST_CASE("a bundle holds nothing of the arguments or the environment") {
  const Result result = run({"env", "TOKEN=marker-in-environment", profpack(), "run", "-o", "b.tar",
                             "--", target("busy"), "brief", "marker-in-arguments"});
  REQUIRE(result.status == 0);
  for (const auto& [path, bytes] : OpenedBundle::from_file("b.tar").files) {
    CHECK(!contains(path.ends_with(".gz") ? gunzip(bytes) : bytes, "marker-in-"));
  }
}

TEST_SUITE_END();

}  // namespace profpack::test
