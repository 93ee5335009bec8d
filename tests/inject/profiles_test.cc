// What an injected probe yields, and for how long.
#include "agent.h"
#include "collectors/inject/lease.h"
#include "fixtures.h"
#include "shell.h"

namespace profpack::test::inject {
namespace {

struct InjectingCapture : OpenCapture {
  explicit InjectingCapture(const Child& program) : OpenCapture(program, {"--inject"}) {}
};

void check_leak(const OpenedProfile& heap, const std::string& function, double bytes) {
  CAPTURE(function);
  CHECK_NEAR(heap.under(function).total(), bytes, sampling_error(bytes));
}

}  // namespace

TEST_SUITE_BEGIN("inject");

TEST_CASE("a leak in a process that was started with nothing is named, and is of the right size") {
  Target program{{target("leaker-" + each_of({"pie", "nopie", "jemalloc", "tcmalloc"}))}};
  InjectingCapture open{program};
  program.command("leak");
  program.command("free_old");
  const OpenedBundle bundle = open.end();

  const OpenedProfile heap = bundle.profile("heap");
  check_leak(heap.under("old_worker"), "leak_by_malloc", 64e6);
  check_leak(heap.under("main"), "leak_by_new", 32e6);
  check_leak(heap, "leak_by_pointer", 32e6);
  CHECK(heap.under("churn").total() == 0);
  check_leak(bundle.profile("allocs"), "churn", 128e6);
  CHECK(bundle["heap"].rooted == 1);
  CHECK(bundle["heap"].status == "partial");
  CHECK_CONTAINS(bundle["heap"].reason, "since the probe was injected, at 20");
  const std::string reason = bundle["heap"].reason;
  CHECK_NEAR(std::stod(reason.substr(reason.find("; ") + 2)), 36, 6);  // MiB that are older
  CHECK(program.finish().status == 0);
}

TEST_CASE("frees that go past the probe are owned up to") {
  Target program{{target("leaker")}};
  inject(program, {"--stay"});
  program.command("leak");
  CHECK(!contains(capture(program)["heap"].reason, "some frees"));
  program.command("free_by_copy");
  CHECK_CONTAINS(capture(program)["heap"].reason, "some frees go past");
}

TEST_CASE("an injected process has the probe's other profiles, and so have its new children") {
  Target program{{target("leaker")}};
  InjectingCapture open{program};
  program.command("contend");
  program.send("fork\n");
  program.read_until("leaked\n");
  const OpenedBundle bundle = open.end();
  for (const char* name : {"block", "mutex", "threadcreate"}) {
    CHECK(bundle[name].source == "probe");
    CHECK(bundle[name].covers == "since_attach");
  }
  CHECK(bundle.profile("mutex").under("hold_lock").under("old_worker").total() > 45e6);
  CHECK(bundle.profile("block").under("wait_for_lock").total() > 45e6);
  CHECK(bundle.profile("threadcreate").under("hold_lock").total() == 1);
  REQUIRE(bundle.pids.size() == 2);
  check_leak(bundle.profile("heap").where("pid", std::to_string(bundle.pids[1])), "leak_by_new",
             32e6);
}

TEST_CASE("a library that is loaded later is redirected too, from its constructor on") {
  Target program{{target("leaker-" + each_of({"pie", "jemalloc"})), target("latecomer.so")}};
  inject(program, {"--stay", "--heap-rate", "1"});
  program.command("library");
  program.command("library");
  const OpenedProfile heap = capture(program).profile("heap");
  CHECK(heap.under("leak_while_loading").total() == 3'000'003);
  CHECK(heap.under("allocate_in_library").total() == 5'000'005);
}

TEST_CASE("a library that is bound to another allocator than the program's keeps it") {
  Target program{{target("leaker-jemalloc"), target("latecomer.so")}};
  program.command("deep_library");  // which binds its malloc, but not yet its free
  inject(program, {"--stay", "--heap-rate", "1"});
  program.command("deep_library");
  CHECK(capture(program).profile("heap").under("allocate_in_library").total() == 0);
  CHECK(program.finish().status == 0);
}

TEST_CASE("sampling ends with the window, and a later capture wakes the same probe") {
  Target program{{target("leaker")}};
  CHECK(inject(program).stops > 0);
  CHECK(!is_sampling(program));
  program.command("leak");
  const OpenedBundle idle = capture(program, {"--cpu", "50ms"});
  CHECK(idle["heap"].reason == "its injected probe is idle");
  CHECK(idle["block"].source == "sampled");

  const OpenedBundle again = inject(program, {"--stay"});
  CHECK(again.stops == 0);
  CHECK(again.profile("heap").under("leak_by_malloc").total() == 0);
  CHECK_CONTAINS(again["heap"].reason, "between captures");
  inject(program);
  program.command("leak");
  check_leak(capture(program).profile("heap"), "leak_by_malloc", 64e6);

  REQUIRE(run({profpack(), "rates", program.id(), "--off"}).status == 0);
  inject(program);
  CHECK(!is_sampling(program));
}

TEST_CASE("a lease that is given back has lapsed at once, by the probe's own coarse clock") {
  Target program{{target("leaker")}};
  inject(program);
  const auto region = ProbeRegion::find_if_any(*Process::open(program.pid()));
  REQUIRE(region != nullptr);
  {
    const Lease lease{region, {}};
    CHECK(is_sampling(program));
  }
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  const auto lease = region->injection().value_or(region::Injection{.stays = 1});
  CHECK(lease.has_lapsed(now.tv_sec * 1'000'000'000ULL + now.tv_nsec));
}

TEST_CASE(
    "sampling goes on for as long as any capture wants it, and lapses if the last is killed") {
  Target program{{target("leaker")}};
  InjectingCapture open{program};
  inject(program);
  CHECK(is_sampling(program));
  open.signal(SIGKILL);
  wait_until("the lapse", [&] { return !is_sampling(program); });
  usleep(20'000);  // the probe reads the coarse clock
  program.command("leak");
  CHECK(inject(program).profile("heap").under("leak_by_malloc").total() == 0);
}

TEST_CASE("a user can inject into a process of their own") {
  const Confinement user{.as_ordinary_user = true};
  Target program{{target("leaker")}, user};
  inject(program, {"--stay"}, user);
  program.command("leak");
  check_leak(capture(program, {"--cpu", "0"}, user).profile("heap"), "leak_by_malloc", 64e6);
}

TEST_CASE("the probe gets into namespaces that lack its file, and leaves none behind") {
  SKIP_UNLESS(is_root(), "root");
  const bool has_proc = each_of({"with /proc", "in a bare root"}) == "with /proc";
  shell("mkdir -p jail/tmp");
  Child outer{{"unshare", "--mount-proc", "--pid", "--kill-child", "sh", "-c",
               R"(mount -t tmpfs tmpfs "$0" && exec "$1")", fs::path{probe_library()}.parent_path(),
               target("leaker")}};
  outer.await_ready();
  if (!has_proc) outer.command("chroot jail");
  const std::string pid = std::to_string(std::stoi(shell("pgrep -P " + outer.id())));
  const Arguments capture{profpack(), "capture", pid,  "--inject", "--stay",
                          "--cpu",    "0",       "-o", "-"};
  REQUIRE(run(capture).status == 0);
  outer.command("leak");
  const OpenedBundle bundle{run(capture).out};
  check_leak(bundle.profile("heap").under("old_worker"), "leak_by_malloc", 64e6);
  CHECK(contains(shell("cat /proc/" + pid + "/maps"), "/memfd:/libprofpack-probe.so") == has_proc);
  CHECK(fs::is_empty("jail/tmp"));
}

TEST_CASE("serve --inject keeps the probe in its target, across a restart") {
  const auto start = [] {
    auto program = std::make_unique<Target>(Arguments{target("leaker")});
    shell("echo " + program->id() + " >pid.new; mv pid.new pid");
    return program;
  };
  auto program = start();
  Agent agent{{"--pidfile", "pid", "--inject"}};
  for (int life = 1; life <= 2; ++life) {
    wait_until("the injection", [&] { return is_sampling(*program); });
    program->command("leak");
    check_leak(OpenedProfile{get("/debug/pprof/heap").body}, "leak_by_malloc", 64e6);
    program.reset();
    program = start();
  }
}

TEST_CASE("an agent injects for a caller only as far as it was itself told to") {
  const Target program{{target("leaker")}};
  const auto ask = [&](const std::string& flag) {
    return run({profpack(), "capture", program.id(), "--agent", "agent.sock", flag, "--cpu", "0",
                "-o", "-"});
  };
  const std::string before = maps_of(program);
  {
    const Agent unwilling{{}};
    const Result result = ask("--inject");
    CHECK(result.status == 1);
    CHECK_CONTAINS(result.err, "the agent must be started with it too");
  }
  fs::remove("agent.sock");
  const Agent willing{{"--inject"}};
  CHECK(ask("--inject=force").status == 1);
  CHECK(maps_of(program) == before);
  CHECK(OpenedBundle{ask("--inject").out}["heap"].covers == "since_attach");
}

TEST_SUITE_END();

}  // namespace profpack::test::inject
