// Programs that have troubled other profilers, with an agent watching: they live, and the bundle is
// right or says what it lacks.
#include <fcntl.h>

#include <cmath>

#include "agent.h"
#include "collectors/linux/process.h"
#include "collectors/linux/thread_stop.h"
#include "collectors/region/clock_marks.h"
#include "comparison.h"
#include "repeats.h"

namespace profpack::test {
namespace {

void await_timers(const Child& program) {
  wait_until("the timers to start", [&] { return has_samplers(program.pid()); });
}

const Arguments kByTimer{"--only", "cpu,heap", "--cpu-source", "timer", "--cpu-hz", "1000"};

}  // namespace

TEST_SUITE_BEGIN("harmless-observed");

TEST_CASE("a large process forks, and a busy one execs, at the highest rate of each source") {
  const std::string source = each_of({"auto", "timer"});
  const Arguments options{"--only", "cpu", "--cpu-source", source, "--no-children"};
  if (source == "auto") {
    CHECK(profile_scene({"forks_a_large_process"}, options).profile("cpu").total() > 0);
  }
  profile_scene({"execs_itself", std::to_string(repeats(20, 400))}, options);
}

TEST_CASE("threads that work between sleeps have none cut short, by samples or by dumps") {
  const std::string source = each_cpu_source();
  Target program{probed({"sleeps"}), host_with(source)};
  for (int round = repeats(1, 100); round > 0; --round) {
    const OpenedBundle bundle = capture(
        program, {"--cpu", "150ms", "--cpu-hz", "1000", "--only", "cpu,thread"}, host_with(source));
    if (!bundle.files.contains("profiles/goroutine.pb.gz")) FAIL(program.finish().err);
    CHECK(bundle.profile("goroutine").total() == 5);
  }
  const Result result = program.finish();
  CHECK_MESSAGE(result.status == 0, result.err);
}

TEST_CASE("a timer's tick that falls into a stop does not cut a sleep short") {
  Target program{probed({"sleeps_until_input", each_of({"poll", "epoll_wait"})})};
  await_all_asleep(program);
  siginfo_t tick = region::signal_for_probe(region::Tick::kSample);
  long sent = -1;
  const auto outcome = ThreadStopper{true}.while_stopped(program.pid(), [&](const StoppedThread&) {
    sent = syscall(SYS_rt_tgsigqueueinfo, program.pid(), program.pid(), region::kSignal, &tick);
  });
  REQUIRE((outcome == StopOutcome::kStopped && sent == 0));
  await_all_asleep(program);
  const Result result = program.finish();
  CHECK_MESSAGE(result.status == 0, result.err);
}

TEST_CASE("a handler installed during a capture sees only its own signal, and the bundle tells") {
  Target program{probed({"takes_the_timers_signal_on_command"})};
  OpenCapture window{program, kByTimer};
  await_timers(program);
  program.command("take");
  CHECK(program.fact("received") == 1);
  program.command("reset");
  CHECK_CONTAINS(window.end()["cpu"].reason, "has taken signal 33");
  CHECK(program.finish().status == 0);
}

TEST_CASE("a fiber with 512 bytes to spare survives the highest rates and a capture") {
  Target program{probed({"tight_fiber", each_of({"ucontext", "boost"})})};
  const OpenedBundle bundle = capture(
      program, {"--cpu", "300ms", "--cpu-source", "timer", "--cpu-hz", "10000", "--trace", "50ms"},
      {.refused_syscalls = {SYS_perf_event_open}});
  for (const std::string name : {"cpu", "allocs", "block", "mutex"}) {
    CHECK_MESSAGE(bundle.profile(name).under("work_on_fiber").total() > 0, name);
  }
  program.send("end\n");
  CHECK(program.finish().status == 0);
}

TEST_CASE("the time that perf finds on the probe's own stack is named so") {
  SKIP_UNLESS(is_root(), "root");
  Target program{probed({"does_everything"})};
  const OpenedBundle bundle = capture(program, {"--cpu", "300ms", "--cpu-hz", "1000"});
  CHECK(bundle.profile("cpu").under("[profpack probe]").total() > 0);
  CHECK(bundle.profile("goroutine").under("[profpack probe]").total() == 0);
}

TEST_CASE("a wait for the allocator's own lock is recorded") {
  const OpenedBundle bundle = profile_scene({"waits_for_the_allocator"}, {"--only", "block,mutex"},
                                            target("locking-allocator.so"));
  CHECK(bundle.profile("block").under("allocate_known_bytes").total("contentions") == 1);
  CHECK(bundle.profile("mutex").under("with_allocator_locked").total("delay") > 0);
}

TEST_CASE("totals stay right while dozens of libraries bring thread-local data") {
  const OpenedProfile allocs =
      profile_scene({"loads_thread_data"}, {"--only", "allocs"}).profile("allocs");
  CHECK(allocs.under("allocate_known_bytes").total() == 2 * 48 * 1000);
  CHECK(allocs.under("count_in_thread").where("bytes", "4000").total() == 2 * 48 * 4000);
}

TEST_CASE("the loader's own allocations are counted, as it loads and unloads") {
  const OpenedProfile loader = profile_scene({"reloads_a_library"}, {"--only", "allocs"})
                                   .profile("allocs")
                                   .under("load_and_unload");
  CHECK(loader.under("dlopen").total("alloc_objects") >= 100);
  CHECK(loader.total("inuse_objects") < 20);
}

TEST_CASE("heap, lock and CPU sampling at their highest, with dumps, lose no sample") {
  Target program{probed({"does_everything"})};
  OpenCapture window{program, kByTimer};
  await_timers(program);
  for (int round = repeats(2, 100); round > 0; --round) {
    const OpenedBundle dump = capture(program, {"--only", "thread,mutex", "--signal-threads"},
                                      {.refused_syscalls = {SYS_ptrace, SYS_perf_event_open}});
    CHECK(dump.profile("goroutine").total() == 3);
  }
  const OpenedBundle bundle = window.end();
  CHECK(bundle["cpu"].lost + bundle["heap"].lost == 0);
  CHECK(bundle.profile("cpu").under("churn").total() > 0);
  CHECK(program.finish().status == 0);
}

TEST_CASE("no kind of child writes to its parent's profile") {
  const OpenedBundle bundle =
      profile_scene({"makes_children"}, {"--only", "heap", "--no-children"});
  CHECK(bundle.profile("heap").under("in_the_parent").total() == 1'000'001);
  CHECK(bundle.profile("heap").under("in_a_child").total("alloc_space") == 0);
}

TEST_CASE("a child that a handler forks inside a hook does not finish it in its parent's profile") {
  const OpenedBundle bundle =
      profile_scene({"forks_in_a_handler"}, {"--only", "heap", "--no-children"});
  const OpenedProfile heap = bundle.profile("heap").under("frees_at_once");
  CHECK(bundle["heap"].reason == "");
  CHECK(heap.total() == 0);
  CHECK(heap.total("alloc_objects") > 0);
  CHECK(std::fmod(heap.total("alloc_objects"), 100) == 0);
}

TEST_CASE("a daemon is profiled after its double fork") {
  SUBCASE("by the run that started it") {
    const OpenedBundle bundle =
        profile_scene({"daemonizes"}, {"--only", "cpu,allocs", "--cpu-source", "timer"});
    CHECK(bundle.profile("allocs").under("in_the_daemon").total() == 3'000'003);
    CHECK(bundle.profile("cpu").under("in_the_daemon").total() > 0);
  }
  SUBCASE("by its pid") {
    const Target program{probed({"daemonizes", "stays"})};
    const Result result = run({profpack(), "capture", "--only", "heap", "-o", "-",
                               std::to_string(std::lround(program.fact("daemon")))});
    CHECK(OpenedBundle{result.out}.profile("heap").under("in_the_daemon").total() == 3'000'003);
  }
}

TEST_CASE("a program that enters a sandbox during a capture lives, and the gaps are explained") {
  Target program{probed({"enters_a_sandbox_on_command"})};
  OpenCapture window{program, kByTimer};
  await_timers(program);
  program.send("enter\n");
  program.read_until("ready\n");
  const OpenedBundle after = capture(program, {"--only", "heap,block"});
  CHECK(after.profile("heap").under("allocate_in_sandbox").total() == 24'000);
  CHECK_CONTAINS(after["block"].reason, "seccomp filter");
  CHECK_CONTAINS(window.end()["cpu"].reason, "seccomp filter");
  CHECK(program.finish().status == 0);
}

TEST_CASE("a process that is not dumpable stays so, and costs the next target nothing") {
  SKIP_UNLESS(is_root(), "root");
  Target closed{probed({"drops_its_user"})};
  const Confinement user{.as_ordinary_user = true};
  CHECK_CONTAINS(run({profpack(), "capture", closed.id()}, user).err, "is not dumpable");

  const Target ordinary{probed({"does_everything"})};
  const Agent agent{{}};
  for (const Child* program : std::array<const Child*, 2>{&closed, &ordinary}) {
    const OpenedBundle bundle{get("/pid/" + program->id() + "/debug/pprof/all?cpu=100ms").body};
    for (const std::string name : {"cpu", "goroutine", "heap"}) {
      CHECK_MESSAGE(bundle[name].status == "ok", name, ": ", bundle[name].reason);
    }
    CHECK(bundle.profile("heap")
              .under(program == &closed ? "keep_many_blocks" : "churn")
              .total("alloc_space") > 0);
  }
  closed.command("again");
  CHECK(closed.fact("dumpable") == 0);
}

TEST_CASE("a program with few descriptors to spare still gives its heap") {
  const Target program{probed({"does_everything"}), {.limits = {{RLIMIT_NOFILE, 16}}}};
  CHECK(capture(program, {"--only", "allocs"}).profile("allocs").under("churn").total() > 0);
}

TEST_CASE("where overcommit is off, the region's pages are granted before they are used") {
  SKIP_UNLESS(is_root(), "root");
  // Only this process's view of the setting changes.
  const Target program{Arguments{"unshare", "--mount", "sh", "-c",
                                 R"(echo 2 >policy && mount --bind policy $0 && exec "$@")",
                                 "/proc/sys/vm/overcommit_memory"} +
                       probed({"keeps_blocks"})};
  const std::string status =
      read_file_at(AT_FDCWD, "/proc/" + program.id() + "/status").value_or("");
  CHECK(std::stoi(status.substr(status.find("RssShmem:") + 9)) == 2 * 1024);
  CHECK(capture(program, {"--only", "heap"}).profile("heap").under("keep_many_blocks").total() ==
        24 * 50'000);
}

TEST_SUITE_END();

}  // namespace profpack::test
