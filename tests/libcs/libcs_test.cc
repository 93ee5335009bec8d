// One probe, one library and one agent, on each libc.
#include "libcs.h"

#include <csignal>

#include "../crashes/caught.h"
#include "collectors/linux/process.h"

namespace profpack::test {
namespace {

void build_known(const Arguments& names = {"host", "musl"}) {
  const Libc libc = Libc::each(names);
  libc.compile("tests/libcs/known.c", "known");
  libc.compile("tests/libcs/known.c", "plugin.so",
               {"-DPLUGIN", "-shared", "-fPIC", "-Wl,--eh-frame-hdr"});
  fs::copy_file("plugin.so", "other.so");
}

void check_leaks(const OpenedBundle& bundle) {
  const OpenedProfile heap = bundle.profile("heap");
  CHECK(heap.under("leak_blocks").total("inuse_objects") == 200);
  CHECK(heap.under("leak_blocks").under("main").total("inuse_objects") == 100);
  CHECK(heap.under("leak_strings").under("main").total("inuse_space") == 150'000);
  CHECK(heap.under("leak_in_plugin").under("churn_plugin").total("inuse_objects") == 400);
  CHECK(heap.under("leak_blocks").under("[truncated]").total() == 0);
}

Found after(Target& program, const std::string& fault) {
  program.command(fault);
  wait_until("a deadlock", [&] {
    await_all_asleep(program);
    return Found{capture(program)}.has("deadlock");
  });
  return Found{capture(program)};
}

}  // namespace

TEST_SUITE_BEGIN("libcs");

TEST_CASE("the probe gives all of its profiles") {
  build_known();
  Target program{with_probe({"./known"}, {"--heap-rate", "1", "--block-rate", "1ns"})};
  for (const char* line : {"cancel", "calloc", "leak", "contend"}) program.command(line);
  const OpenedBundle bundle = capture(program);
  check_leaks(bundle);
  CHECK(bundle.profile("block").under("await_lock").total("delay") > 0.1e9);
  CHECK(bundle.profile("mutex").under("hold_lock").total("delay") > 0.1e9);
  CHECK(bundle.profile("goroutine").under("main").total() == 1);
  CHECK(bundle["goroutine"].rooted == 1);

  OpenCapture open{program, {"--only", "cpu", "--cpu-source", "timer"}};
  program.command("burn");
  CHECK(open.end().profile("cpu").under("burn").total() > 0.2e9);
  program.command("deadlock");
  CHECK(capture(program).profile("threadcreate").under("start").total() >= 3);
  CHECK(program.finish().status == 0);
}

TEST_CASE("a deadlock over a mutex and an rwlock is found, and an idle thread is no part of it") {
  build_known();
  Target program{with_probe({"./known"})};
  const Found found = after(program, "deadlock");
  const std::string evidence = evidence_of(found.only("deadlock"));
  for (const char* part : {"take_in_order", "take_in_reverse", "mutex", "rwlock"})
    CHECK_CONTAINS(evidence, part);
  CHECK(!contains(evidence, "idle"));
  CHECK(found.bundle.profile("goroutine").under("idle").where("kind", "condition").total() == 1);
}

TEST_CASE("a deadlock through a join is found") {
  build_known();
  Target program{with_probe({"./known"})};
  const std::string evidence = evidence_of(after(program, "join").only("deadlock"));
  CHECK_CONTAINS(evidence, "join_with_lock");
  CHECK_CONTAINS(evidence, "await_lock");
}

TEST_CASE("a lock among words that look like a thread's descriptor is no join") {
  build_known();
  Target program{{"./known"}};
  program.command("lookalike");
  await_all_asleep(program);
  const OpenedProfile threads = capture(program).profile("goroutine");
  CHECK(threads.under("await_lookalike").where("kind", "lock").total() == 1);
}

TEST_CASE("a crash names its function") {
  build_known();
  const Result result =
      run({"sh", "-c", R"(echo crash | "$0" run --quiet -o b.tar -- ./known)", profpack()});
  CHECK(result.status == 128 + SIGSEGV);
  CHECK(crash_in(OpenedBundle::from_file("b.tar")).sentence().function() == "write_to_null");
}

TEST_CASE("glibc's stacks and large blocks are told apart") {
  build_known({"host"});
  Target program{{"./known"}};
  for (const char* line : {"heap", "stacks"}) program.command(line);
  const Found found{capture(program)};
  CHECK_NEAR(found.mebibytes("heap"), 40, 2);
  CHECK_NEAR(found.mebibytes("stacks"), 18, 4);  // a huge page may round each one up
}

TEST_CASE("a sleeper that was once stopped takes the probe, and sleeps on") {
  build_known({"host"});
  for (const std::string call : {"poll", "sleep"}) {
    CAPTURE(call);
    Target program{{"./known", call}};
    await_all_asleep(program);
    program.signal(SIGSTOP);
    wait_until("the stop", [&] {
      return Process::open(program.pid())->stat().value_or(TaskStat{}).state == 'T';
    });
    program.signal(SIGCONT);
    await_all_asleep(program);
    const OpenedBundle injected =
        capture(program, {"--cpu", "0", "--inject", "--stay", "--heap-rate", "1"});
    REQUIRE_MESSAGE(injected["heap"].status != "unavailable", injected["heap"].reason);
    await_all_asleep(program);
    CHECK(capture(program).profile("goroutine").under("main").total() == 1);
    if (call == "sleep") continue;
    program.command("leak");
    check_leaks(capture(program));
  }
}

TEST_CASE("a program that links the library gets its own heap profile") {
  const Libc libc = Libc::each();
  const std::string probe = fs::path{probe_library()}.parent_path();
  const std::string folder = fs::path{probe}.parent_path();
  // musl loads no auxiliary library, so there the program names the probe.
  const Arguments for_musl{"-Wl,--no-as-needed", "-L" + probe, "-lprofpack-probe",
                           "-Wl,-rpath," + probe, "-Wl,--allow-shlib-undefined"};
  libc.compile(
      "tests/libcs/linked.c", "linked",
      (libc.name == "musl" ? for_musl : Arguments{}) +
          Arguments{"-I" + source_file("agent/library/include"), "-L" + folder, "-lprofpack",
                    "-pthread", "-ldl", "-Wl,-rpath," + folder + ":" + probe});
  const Result result = run({"./linked"});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  CHECK_CONTAINS(result.out, "keep_block");
}

TEST_SUITE_END();

}  // namespace profpack::test
