// Processes that were started with nothing.
#include <sys/ptrace.h>

#include <cmath>

#include "busy_window.h"
#include "collectors/linux/process.h"
#include "testing.h"

namespace profpack::test {
namespace {

const Confinement kUser{.as_ordinary_user = true};

std::string id_of(const Child& program, const std::string& name) {
  return std::to_string(std::lround(program.fact(name)));
}

std::map<std::string, std::string> labels_of(const OpenedBundle& bundle, const std::string& tid) {
  return bundle.profile("goroutine").where("tid", tid).samples.at(0).labels;
}

}  // namespace

TEST_SUITE_BEGIN("unprepared");

TEST_CASE("a stripped program's lock cycle shows each waiter and owner, to an ordinary user") {
  REQUIRE(run({"strip", "-o", "app", target("stuck")}).status == 0);
  Target program{{"./app"}, kUser};
  for (const char* command : {"cycle", "abandoned", "decoy"}) program.command(command);
  await_all_asleep(program);
  const OpenedBundle bundle = capture(program, {"--cpu", "0"}, kUser);
  const std::string& dump = bundle.files.at("threads.txt");

  const std::map<std::string, std::string> owners{{"a", "b"}, {"b", "c"}, {"c", "a"}};
  for (const auto& [waiter, owner] : owners) {
    auto labels = labels_of(bundle, id_of(program, waiter));
    CHECK(labels["kind"] == "lock");
    CHECK(labels["owner"] == id_of(program, owner));
    CHECK(labels["waits_for"].starts_with(waiter == "c" ? "rwlock 0x" : "mutex 0x"));
    CHECK(contains(dump, "goroutine " + labels["tid"] + " [sleeping in futex for " +
                             labels["waits_for"] + ", held by " + labels["owner"]));
  }
  CHECK(labels_of(bundle, id_of(program, "left"))["owner"].starts_with(id_of(program, "gone") +
                                                                       " (ended"));
  CHECK(!labels_of(bundle, id_of(program, "decoyed")).contains("owner"));
}

TEST_CASE("a contended lock's delay is estimated, under its waiter and its holder") {
  const Confinement host = host_with(each_cpu_source());
  Target program{{target("stuck")}, host};
  OpenCapture open{program, {"--stop"}, host};  // without perf events, for the running holder
  // A sanitized agent is often too slow to see a holder of 20 ms before it lets go.
  program.command(is_agent_sanitized() ? "contend slowly" : "contend");
  const OpenedBundle bundle = open.end();
  const double waited = program.fact("waited");
  for (const char* name : {"block", "mutex"}) {
    CHECK(bundle[name].is_estimate);
    CHECK(bundle[name].covers == "window");
  }
  CHECK_NEAR(bundle.profile("block").where("kind", "lock").under("patient_waiter").total(), waited,
             0.2 * waited);
  CHECK_NEAR(bundle.profile("mutex").under("busy_holder").total(), waited, 0.2 * waited);
}

TEST_CASE("idle waits are told apart by kind, and threadcreate gives start functions") {
  const Target parked{{target(each_of({"parked", "parked-fp"}))}, kUser};
  await_all_asleep(parked);
  const OpenedBundle bundle = capture(parked, {"--cpu", "300ms", "--skip", "cpu"}, kUser);
  const OpenedProfile block = bundle.profile("block");
  const std::map<std::string, std::string> kinds{
      {"in_poll", "poll"}, {"in_epoll", "poll"}, {"in_sleep", "sleep"}, {"in_read", "io"}};
  for (const auto& [function, kind] : kinds) {
    CHECK(block.under(function).where("kind", kind).total() ==
          static_cast<double>(block.duration_ns));
  }
  CHECK(bundle.profile("mutex").samples.empty());
  CHECK(bundle.profile("threadcreate").under("park").total() >=
        4);  // the alloca frame may hide one
  CHECK(bundle.profile("threadcreate").total() == 6);
  CHECK_CONTAINS(bundle.files.at("threads.txt"), ", a socket, thread \"read\"");
  CHECK(capture(parked)["block"].status == "unavailable");
}

TEST_CASE("with perf events refused, ptrace samples give the split, and the stops are counted") {
  const Target busy{{target(each_of({"busy", "busy-fp"}))}, host_with("timer")};
  const OpenedBundle bundle = capture_work(busy, 1.8e9, {"--stop"}, host_with("timer"));
  CHECK(bundle["cpu"].source == "ptrace");
  CHECK(bundle["cpu"].rooted >= 0.97);
  CHECK(bundle.stops > 50);
  const OpenedProfile cpu = bundle.profile("cpu");
  CHECK_NEAR(cpu.under("heavy").total() / cpu.total(), 0.75,
             kSigmas * std::sqrt(0.75 * 0.25 / bundle.stops));
}

TEST_CASE("stops at a high rate cut no sleep short") {
  Target parked{{target(each_of({"parked", "parked-fp"}))}, host_with("timer")};
  parked.command("alternate");
  CHECK(capture(parked, {"--cpu", "2s", "--cpu-hz", "2000", "--stop"}, host_with("timer")).stops >
        10);
  const Result result = parked.finish();
  CHECK_MESSAGE(result.status == 0, result.err);
}

TEST_CASE("a tree with and without the probe takes each process's best source, and labels it") {
  const Confinement host = host_with("timer");
  Target tree{with_probe({"sh", "-c", R"(exec 3<&0; env -u LD_PRELOAD "$0" <&3 & exec "$0")",
                          target("busy")}),
              host};
  tree.await_ready();
  const OpenedBundle gentle = capture(tree, {"--cpu", "500ms", "--only", "cpu"}, host);
  CHECK(gentle["cpu"].source == "timer+proc");
  CHECK_CONTAINS(gentle["cpu"].reason, "no probe");
  CHECK(gentle.profile("cpu").where("source", "proc").where("thread", "worker").total() > 0);
  CHECK(gentle.profile("cpu").where("source", "proc").where("pid", tree.id()).total() == 0);

  const OpenedBundle bundle = capture(tree, {"--cpu", "1s", "--stop"}, host);
  CHECK(bundle["cpu"].source == "timer+ptrace");
  CHECK(bundle.profile("cpu")
            .where("source", "timer")
            .where("pid", tree.id())
            .under("heavy")
            .total() > 0);
  CHECK(bundle.profile("cpu").where("source", "ptrace").under("heavy").total() > 0);
  CHECK(bundle["threadcreate"].source == "probe+sampled");
  CHECK(bundle.profile("threadcreate").where("source", "sampled").total() == 2);
  CHECK(bundle["heap"].status == "partial");
}

TEST_CASE("2,000 equal stacks are folded into one, with their creator") {
  Target program{with_probe({target("stuck")})};
  program.command("crowd");
  await_all_asleep(program);
  const OpenedBundle bundle = capture(program, {"--only", "thread"});
  CHECK(bundle.profile("goroutine").under("crowd_member").total() == 2000);
  const std::string& dump = bundle.files.at("threads.txt");
  CHECK(dump.find("\ncrowd_member()\n") == dump.rfind("\ncrowd_member()\n"));
  CHECK(contains(dump, "\ncreated by crowd\n\t"));
}

TEST_CASE(
    "with fewer descriptors than threads, waits are still right and the manifest says why perf is "
    "not used") {
  Target program{{target("stuck")}};
  program.command("crowd");
  await_all_asleep(program);
  const OpenedBundle bundle =
      capture(program, {"--cpu", "500ms", "--only", "cpu,block"},
              {.refused_syscalls = {SYS_close_range}, .limits = {{RLIMIT_NOFILE, 1024}}});
  const OpenedProfile block = bundle.profile("block");
  CHECK(block.under("crowd_member").total() == 2000 * static_cast<double>(block.duration_ns));
  CHECK(bundle.profile("cpu").total() == 0);
  CHECK_CONTAINS(bundle["cpu"].remedy, "ulimit -n");
}

TEST_CASE(
    "a thread in uninterruptible sleep, or under a debugger, is reported and holds nothing up") {
  Target program{{target("stuck")}};
  program.command("uninterruptible");
  program.command("generate");
  const auto process = Process::open(program.pid());
  wait_until("the vfork", [&] {
    return process->thread_stat(std::stoi(id_of(program, "forker"))).value_or(TaskStat{}).state ==
           'D';
  });
  const pid_t spinner = std::stoi(id_of(program, "jit"));
  REQUIRE(ptrace(PTRACE_SEIZE, spinner, nullptr, nullptr) == 0);
  const OpenedBundle bundle = capture(program, {"--cpu", "200ms", "--no-children", "--stop"},
                                      {.refused_syscalls = {SYS_perf_event_open}});
  ptrace(PTRACE_INTERRUPT, spinner, nullptr, nullptr);
  wait_until("the detach", [&] { return ptrace(PTRACE_DETACH, spinner, nullptr, nullptr) == 0; });

  CHECK(labels_of(bundle, id_of(program, "forker"))["state"] == "uninterruptible");
  CHECK(bundle.profile("goroutine").under("main").total() == 1);
  CHECK(bundle.profile("goroutine").under("[no stack]").total() == 1);
  CHECK_CONTAINS(bundle["goroutine"].reason, "debugger");
}

TEST_CASE("where stacks may not be read, --signal-threads lets the probe take a sleeper's") {
  SKIP_UNLESS(is_root(), "root");
  const Target busy{with_probe({target("busy")})};
  const auto capture_unable_to_read = [&](const Arguments& options) {
    // This stands in for Yama: in the capture's own view of /proc, the file may not be read.
    const std::string script = R"(: >closed; chmod 0 closed; mount --bind closed "$0"; exec "$@")";
    return OpenedBundle{
        run(Arguments{"unshare", "--mount", "sh", "-ec", script,
                      "/proc/" + busy.id() + "/task/" + busy.id() + "/syscall", "setpriv",
                      "--bounding-set=-dac_override,-dac_read_search", profpack(), "capture",
                      busy.id(), "--only", "thread", "-o", "-"} +
            options)
            .out};
  };
  CHECK(capture_unable_to_read({})["goroutine"].status == "partial");
  const OpenedBundle bundle = capture_unable_to_read({"--signal-threads"});
  CHECK(bundle["goroutine"].status == "ok");
  CHECK(bundle["goroutine"].source == "signal");
  CHECK(bundle.profile("goroutine").under("main").total() == 1);
}

TEST_CASE("in its own mount and pid namespaces, a target gets its own names, owners and JIT map") {
  SKIP_UNLESS(is_root(), "root");
  fs::copy_file(target("parked"), "app");
  const bool has_map = each_of({"with a map", "without"}) == "with a map";
  Target box{{"unshare", "--mount", "--pid", "--fork", "sh", "-ec",
              R"(mount --bind "$0" app; mount -t tmpfs none /tmp; exec ./app)", target("stuck")}};
  box.command("cycle");
  box.command(has_map ? "generate with map" : "generate");
  const OpenedBundle bundle = capture(box, {"--cpu", "300ms"});
  const OpenedProfile threads = bundle.profile("goroutine");
  CHECK(threads.under("await_command[abi:cxx11]").total() == 1);
  CHECK(threads.where("kind", "lock").total() == 3);
  for (const OpenedSample& waiter : threads.where("kind", "lock").samples) {
    CHECK(threads.where("tid", waiter.labels.at("owner")).where("kind", "lock").total() == 1);
  }
  const std::string leaf =
      threads.where("state", "running").under("[truncated]").samples.at(0).functions.front();
  CHECK(leaf.starts_with(has_map ? "jitted loop [or earlier code]" : "[generated]+0x"));
}

TEST_CASE("a program in a chroot gets its names") {
  SKIP_UNLESS(is_root(), "root");
  fs::create_directory("jail");
  fs::copy_file(target("busy-static"), "jail/app");
  const Target busy{{"/usr/sbin/chroot", "jail", "/app"}};
  CHECK(capture(busy, {"--cpu", "300ms"}).profile("cpu").under("heavy").total() > 0);
}

TEST_CASE("a Go program gets whole native stacks, and a note about its own profiler") {
  const Target busy{{target("busy-go")}};
  const OpenedBundle bundle = capture(busy, {"--cpu", "500ms"});
  const OpenedProfile leaf = bundle.profile("cpu").under("main.leaf");
  CHECK(leaf.under("main.middle").under("runtime.goexit.abi0").total() > 0.9 * leaf.total());
  CHECK_CONTAINS(bundle.notes, "net/http/pprof");
}

TEST_SUITE_END();

}  // namespace profpack::test
