#include "busy_window.h"

namespace profpack::test {

TEST_SUITE_BEGIN("cpu");

TEST_CASE("a 3:1 split shows as such, from every source and however the target was built") {
  const std::string source = each_cpu_source();
  for (const std::string build : {"busy", "busy-O0", "busy-fp"}) {
    CAPTURE(build);
    const Target busy{with_probe({target(build)}), host_with(source)};
    const OpenedBundle bundle = capture_work(busy, 1.1e9, {}, host_with(source));
    CHECK(bundle["cpu"].source == source);
    CHECK(bundle["cpu"].covers == "window");
    CHECK(bundle["cpu"].rooted >= 0.99);

    const OpenedProfile cpu =
        bundle.profile("cpu").where("thread", "worker").where("pid", busy.id());
    check_three_to_one(cpu, 50);
    for (const OpenedSample& sample : cpu.under("heavy").samples) {
      CHECK(sample.has_chain({"heavy", "split_work", "work_forever"}));
      CHECK(!sample.has("stale_caller"));
    }
  }
}

TEST_CASE("time in the kernel is counted, and the total is the kernel's own") {
  const std::string source = each_cpu_source();
  const Target busy{with_probe({target("busy"), "kernel"}), host_with(source)};
  // Stopped at both ends, the target uses all of its time inside the window.
  busy.signal(SIGSTOP);
  OpenCapture window{busy, {"--only", "cpu"}, host_with(source)};
  const double before = cpu_ns_of(busy.pid());
  busy.signal(SIGCONT);
  wait_until("the work", [&] { return cpu_ns_of(busy.pid()) > before + 1.5e9; });
  busy.signal(SIGSTOP);
  const OpenedProfile cpu = window.end().profile("cpu");

  const double used = cpu_ns_of(busy.pid()) - before;
  CHECK_NEAR(cpu.total(), used, 0.1 * used);
  CHECK(cpu.under("[unsampled]").total() < 0.1 * used);
  if (source == "perf-user") CHECK(cpu.under("[kernel]").total() > 0.2 * used);
  if (source == "perf") CHECK(cpu.under("kernel_work").under("vfs_read").total() > 0.2 * used);
}

TEST_CASE("a thread born during the window is sampled") {
  const std::string source = each_cpu_source();
  Target busy{with_probe({target("busy")}), host_with(source)};
  OpenCapture open{busy, {}, host_with(source)};
  busy.command("late");
  const OpenedProfile late = open.end().profile("cpu").under("late_work");
  CHECK_NEAR(late.where("thread", "latecomer").total(), 400e6, 80e6);
}

TEST_CASE("timers do not charge a thread for a neighbour that runs between ticks") {
  const Arguments on_one_core{"taskset", "-c", "0", target("busy")};
  const Target neighbour{on_one_core + Arguments{"tick-dodger"}};
  const Target busy{with_probe(on_one_core), host_with("timer")};
  busy.signal(SIGSTOP);
  OpenCapture window{busy, {"--only", "cpu"}, host_with("timer")};
  const double before = cpu_ns_of(busy.pid());
  busy.signal(SIGCONT);
  wait_until("the work", [&] { return cpu_ns_of(busy.pid()) > before + 1e9; });
  busy.signal(SIGSTOP);
  const double sampled = window.end().profile("cpu").under("split_work").total();
  const double used = cpu_ns_of(busy.pid()) - before;
  CHECK_NEAR(sampled, used, 0.08 * used);
}

TEST_CASE("a thread that keeps starting short ones keeps its own samples") {
  const std::string source = each_cpu_source();
  const Target busy{with_probe({"taskset", "-c", "0", target("busy"), "spawner"}),
                    host_with(source)};
  const OpenedProfile cpu = capture(busy, {"--cpu", "1s"}, host_with(source)).profile("cpu");
  CHECK(cpu.under("between_threads").total() > 0.7 * cpu.total());
}

TEST_CASE("a command that ends before its timers can start is no failed capture") {
  for (int round = 0; round < 20; ++round) {
    const Result result =
        run({profpack(), "run", "--quiet", "--force", "-o", "b.tar", "--cpu-source", "timer",
             "--only", "cpu", "--", target("hazards"), "sandbox-and-exec"});
    CHECK(result.err == "");
  }
}

TEST_CASE("a rate above the kernel's tick gives the same shares") {
  const std::string source = each_cpu_source();
  const Target busy{with_probe({target("busy")}), host_with(source)};
  const OpenedProfile cpu =
      capture(busy, {"--cpu", "1s", "--cpu-hz", "500"}, host_with(source)).profile("cpu");
  CHECK(cpu.period == 2'000'000);
  CHECK(cpu.total("cpu") == 2e6 * cpu.total("samples"));
  CHECK(cpu.under("heavy").total() > 1.5 * cpu.under("light").total());
}

TEST_CASE("with no perf events and no probe, each thread has its time, and the way to stacks") {
  const Target busy{{target("busy")}, host_with("timer")};
  OpenCapture open{busy, {"--only", "cpu,thread"}, host_with("timer")};
  const double before = cpu_ns_of(busy.pid());
  wait_until("the work", [&] { return cpu_ns_of(busy.pid()) > before + 1e9; });
  const OpenedBundle bundle = open.end();
  CHECK(bundle["cpu"].status == "partial");
  CHECK(bundle["cpu"].source == "proc");
  CHECK_CONTAINS(bundle["cpu"].reason, "perf events are refused");
  CHECK_CONTAINS(bundle["cpu"].remedy, "profpack run --exec");
  CHECK_CONTAINS(bundle["cpu"].remedy, "--stop");
  const OpenedProfile cpu = bundle.profile("cpu");
  CHECK(cpu.under("[no stack]").where("thread", "worker").total() == cpu.total());
  CHECK(cpu.total() > 0.95e9);
  CHECK(cpu.total() < cpu_ns_of(busy.pid()) + 1e7);
  CHECK(bundle.stops == 0);
  CHECK(bundle.profile("goroutine").under("main").total() == 1);
}

TEST_CASE("timers sample a program that handles SIGURG, and a thread that blocks all signals") {
  Target busy{with_probe({target("busy"), each_of({"takes-signal", "deaf"})})};
  const OpenedBundle bundle = capture(busy, {"--cpu", "1s", "--cpu-source", "timer"});
  CHECK(bundle["cpu"].status == "ok");
  CHECK(bundle.profile("cpu").where("thread", "worker").under("heavy").total() > 0);
  CHECK(busy.finish().status == 0);
}

TEST_CASE("a probe that was told to have no timers has none, and the bundle says so") {
  const Target busy{
      {"env", "LD_PRELOAD=" + probe_library(), "PROFPACK_PROBE=timers=0", target("busy")}};
  CHECK(run({"cat", "/proc/" + busy.id() + "/timers"}).out == "");
  const OpenedBundle bundle = capture(busy, {"--cpu", "30s", "--cpu-source", "timer"});
  CHECK(bundle["cpu"].status == "unavailable");
  CHECK_CONTAINS(bundle["cpu"].reason, "timers=0");
}

TEST_CASE("timers take nothing of a limit on pending signals that was lowered") {
  const Target busy{with_probe({target("busy")}), {.limits = {{RLIMIT_SIGPENDING, 1024}}}};
  CHECK(run({"cat", "/proc/" + busy.id() + "/timers"}).out == "");
}

TEST_CASE("timers lapse when the agent is killed") {
  const Target busy{with_probe({target("busy")})};
  const OpenCapture open{busy, {"--cpu-source", "timer"}};
  wait_until("the timers to start", [&] { return has_samplers(busy.pid()); });
  open.signal(SIGKILL);
  CHECK_NOTHROW(wait_until("the timers to lapse", [&] { return !has_samplers(busy.pid()); }));
}

TEST_CASE("samples that overflow while the agent is paused are counted as lost") {
  SKIP_UNLESS(is_root(), "root");
  const Target busy{{target("busy")}};
  OpenCapture open{busy, {"--cpu-hz", "1000"}};
  const auto work_for = [&](double ns) {
    wait_until("work",
               [&, until = cpu_ns_of(busy.pid()) + ns] { return cpu_ns_of(busy.pid()) > until; });
  };
  open.signal(SIGSTOP);
  work_for(0.5e9);
  open.signal(SIGCONT);
  work_for(0.3e9);
  const OpenedBundle bundle = open.end();
  const OpenedProfile cpu = bundle.profile("cpu");
  CHECK(bundle["cpu"].lost > 0);
  CHECK(cpu.under("[lost]").total("samples") == bundle["cpu"].lost);
  CHECK(cpu.total() > 0.75e9);
}

TEST_CASE("a very deep stack keeps its leaf, under a mark") {
  const std::string source = each_cpu_source();
  const Target busy{with_probe({target("busy"), "deep"}), host_with(source)};
  const OpenedBundle bundle = capture(busy, {"--cpu", "500ms"}, host_with(source));
  for (const std::string name : {"cpu", "goroutine"}) {
    const OpenedProfile deep = bundle.profile(name).under("recurse");
    CHECK(deep.total() > 0);
    CHECK(deep.under("[truncated]").total() == deep.total());
  }
}

TEST_SUITE_END();

}  // namespace profpack::test
