// A heap profile is right, or else it is not `ok` and gives no finding.
#include <map>

#include "found.h"

namespace profpack::test {
namespace {

constexpr double kMebibyte = 1 << 20;

Arguments faults(const Arguments& rates = {}) {
  return with_probe({target("heap_faults"), target("heap_plugin.so")}, rates);
}

Found during(Target& program, const std::vector<std::string>& commands) {
  OpenCapture open{program, {}};
  program.command("rest");
  for (const std::string& command : commands) program.command(command);
  return Found{open.end()};
}

Found rewritten(const Arguments& arguments) {
  return Found{OpenedBundle{run(Arguments{profpack()} + arguments + Arguments{"-o", "-"}).out}};
}

}  // namespace

TEST_SUITE_BEGIN("heap-check");

TEST_CASE("calls that the loader binds straight to libc are seen") {
  Target program{faults({"--heap-rate", "1"})};
  const Found found = during(program, {each_of({"deepbind", "dlsym"})});
  const OpenedProfile heap = found.bundle.profile("heap");
  CHECK(found.bundle["heap"].status == "ok");
  CHECK(heap.under("make_messages").total("alloc_objects") == 8000);
  CHECK(heap.under("make_messages").total() == 0);
  CHECK(heap.under("plugin_hold").total() == 48 * kMebibyte);
  CHECK_CONTAINS(found.only("heap_growth").text(), "plugin_hold gained 48.0 MiB");
}

TEST_CASE("a heap that the process contradicts says so, and gives no finding, then or later") {
  const std::map<std::string, std::string> reasons{{"free_behind", "some frees go past the probe"},
                                                   {"free_behind_for_good", "of them, where only"},
                                                   {"malloc_behind", "did not come from malloc"},
                                                   {"pool", "did not come from malloc"},
                                                   {"dlmopen", "a second libc"}};
  const std::string command =
      each_of({"free_behind", "free_behind_for_good", "malloc_behind", "pool", "dlmopen"});
  Target program{faults({"--heap-rate", "64KiB"})};
  const Found found = during(program, {"leak 4", command});
  CHECK(found.bundle["heap"].status == "partial");
  CHECK_CONTAINS(found.bundle["heap"].reason, reasons.at(command));
  CHECK_MESSAGE(!found.has("heap_growth"), found.texts());
  CHECK(!found.has("heap_sites"));
  CHECK(found.mebibytes("live heap") + found.mebibytes("allocator slack") == 0);
  CHECK(found.mebibytes("heap") > 3);

  const Target healthy{faults()};
  REQUIRE(run({profpack(), "capture", program.id(), "--cpu", "0", "-o", "a.tar"}).status == 0);
  REQUIRE(run({profpack(), "capture", healthy.id(), "--cpu", "0", "-o", "b.tar"}).status == 0);
  const std::string shown = run({profpack(), "show", "a.tar"}).out;
  CHECK_CONTAINS(shown, "contradicted");
  CHECK(!contains(shown, "largest allocation site"));
  CHECK(!rewritten({"merge", "b.tar", "a.tar"}).has("heap_sites"));
  CHECK(!rewritten({"symbolize", "a.tar", "--debug-dir", "."}).has("heap_sites"));
}

TEST_CASE("missed frees are known after the process has ended too") {
  Target program{{profpack(), "run", "-o", "b.tar", "--", target("heap_faults")}};
  program.command("free_behind");
  CHECK(program.finish().status == 0);
  const Found found{OpenedBundle::from_file("b.tar")};
  CHECK_CONTAINS(found.bundle["heap"].reason, "some frees go past the probe");
  CHECK(!found.has("heap_sites"));
}

TEST_CASE("an allocator that is built in fails --strict, and doctor promises no heap") {
  const auto heap_row = [](const Child& program) {
    const std::string out = run({profpack(), "doctor", program.id()}).out;
    const std::size_t start = out.find("\nheap ") + 1;
    return out.substr(start, out.find('\n', start) - start);
  };
  // At the usual rate, one chance sample of a stdio buffer would outweigh so small a process.
  Target program{with_probe({target("built_in_allocator")}, {"--heap-rate", "1"})};
  for (int round = 0; round < 2; ++round, program.command("store")) {
    const Result result =
        run({profpack(), "capture", program.id(), "--only", "heap", "--strict", "-o", "-"});
    CHECK(result.status == 3);
    CHECK_CONTAINS(OpenedBundle{result.out}["heap"].reason, "has jemalloc built in");
    CHECK_CONTAINS(heap_row(program), " partial    the program has jemalloc built in");
  }
  const Target bare{{target("built_in_allocator")}};
  CHECK_CONTAINS(heap_row(bare), "jemalloc built in");
  CHECK(!contains(heap_row(bare), "--inject"));
}

TEST_CASE("blocks are growth only where the process grows") {
  Target program{faults()};
  program.command("store 32");
  program.command("drop");
  const Found refilled = during(program, {"leak 24"});
  CHECK(refilled.bundle["heap"].status == "ok");
  CHECK_MESSAGE(!refilled.has("heap_growth"), refilled.texts());
  CHECK_CONTAINS(during(program, {"leak 64"}).only("heap_growth").text(), "leak gained");
}

TEST_CASE("a leak is found in a process that ends during the window") {
  Target program{faults()};
  OpenCapture open{program, {}};
  program.command("rest");
  program.command("leak 64");
  await_sampling(open);
  program.signal(SIGKILL);
  CHECK_CONTAINS(Found{OpenedBundle{open.finish().out}}.only("heap_growth").text(), "leak gained");
}

TEST_CASE("untouched blocks hide no slack, and the summary says why two figures differ") {
  Target program{faults({"--heap-rate", "4KiB"})};
  for (const char* command : {"untouched", "leak 16", "store 32", "drop"}) program.command(command);
  const Found found{capture(program)};
  // Each of the 400 untouched blocks has a header, and so a page.
  CHECK_NEAR(found.mebibytes("live heap"), 18.5, 3);
  CHECK_NEAR(found.mebibytes("allocator slack"), 32, 3);
  CHECK_CONTAINS(found.manifest.memory().parts(0).note(), "is untouched or swapped out");
  CHECK_CONTAINS(found.bundle.files.at("summary.txt"), " MiB (of the profile's ");
}

TEST_SUITE_END();

}  // namespace profpack::test
