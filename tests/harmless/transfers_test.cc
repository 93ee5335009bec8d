// Nothing stops or signals a target unless the user asks for that by name.
#include <algorithm>

#include "agent.h"
#include "collectors/linux/process.h"
#include "repeats.h"
#include "testing.h"

namespace profpack::test {
namespace {

const Confinement kNoPerf{.refused_syscalls = {SYS_perf_event_open}};

double disturbances_of(Child& program) {
  program.command("count");
  return program.fact("cut_short") + program.fact("stretched");
}

Reply post(const std::string& query) { return get("/v1/captures?" + query, {"-X", "POST"}); }

char state_of(const Process& process, pid_t tid) {
  return process.thread_stat(tid).value_or(TaskStat{}).state;
}

}  // namespace

TEST_SUITE_BEGIN("harmless-transfers");

TEST_CASE("default captures cut no transfer or sleep short, and stretch no timeout") {
  const std::string source = each_of({"perf", "timer", "proc"});
  const Arguments command{target("transfers")};
  Target program{source == "timer" ? with_probe(command) : command};
  double in_stacks = 0;
  for (int round = repeats(12, 200); round > 0; --round) {
    const OpenedBundle bundle =
        capture(program, {"--cpu", "100ms"}, source == "perf" ? Confinement{} : kNoPerf);
    CHECK(bundle["cpu"].source.starts_with(source));
    CHECK(bundle.stops == 0);
    in_stacks += bundle.profile("cpu").under("prepare_block").total();
  }
  CHECK(disturbances_of(program) == 0);
  CHECK(program.fact("transfers") > 100);
  CHECK((in_stacks > 0) == (source != "proc"));
}

TEST_CASE("the same program is disturbed by --cpu-source ptrace") {
  Target program{{target("transfers")}};
  for (int round = 0; round < 200 && disturbances_of(program) == 0; ++round) {
    capture(program, {"--cpu", "100ms", "--cpu-source", "ptrace"}, kNoPerf);
  }
  CHECK(disturbances_of(program) > 0);
}

TEST_CASE("timers count time in the kernel only if they are named, and the kernel defers ticks") {
  const Target busy{with_probe({target("busy"), "kernel"})};
  const auto share_without_stack = [&](const Arguments& prefix, const std::string& source) {
    const Result result =
        run(prefix + Arguments{profpack(), "capture", busy.id(), "--cpu", "1s", "--only", "cpu",
                               "--cpu-source", source, "-o", "-"},
            kNoPerf);
    const OpenedProfile cpu = OpenedBundle{result.out}.profile("cpu");
    return cpu.under("[kernel]").total() / cpu.total();
  };
  CHECK(share_without_stack({}, "auto") > 0.2);
  CHECK(share_without_stack({}, "timer") == 0);
  CHECK(share_without_stack({"setarch", "--uname-2.6"}, "timer") > 0.2);
}

TEST_CASE("an agent stops threads for a caller only if it was started with --stop") {
  const Target busy{{target("busy")}};
  const auto stops_of = [](const std::string& query) {
    const Reply reply = post("cpu=100ms&" + query);
    REQUIRE_MESSAGE(reply.status == 200, reply.body);
    return OpenedBundle{reply.body}.stops;
  };
  SUBCASE("without") {
    const Agent agent{{busy.id()}, kNoPerf};
    CHECK(stops_of("") == 0);
    for (const std::string query : {"stop=1", "cpu_source=ptrace"}) {
      const Reply reply = post(query);
      CHECK(reply.status == 403);
      CHECK_CONTAINS(reply.body, "--stop");
    }
  }
  SUBCASE("with") {
    const Agent agent{{busy.id(), "--stop"}, kNoPerf};
    CHECK(stops_of("stop=1") > 0);
    CHECK(stops_of("no_stop=1") == 0);
  }
}

TEST_CASE("--stop and --no-stop exclude each other, and a flag overrides a variable") {
  const Target busy{{target("busy")}};
  const auto capture_with = [&](const std::string& variable, const Arguments& flags) {
    return run(Arguments{"env", variable, profpack(), "capture", busy.id(), "--only", "thread",
                         "-o", "-"} +
                   flags,
               kNoPerf);
  };
  CHECK(capture_with("A=", {"--stop", "--no-stop"}).status == 2);
  CHECK(OpenedBundle{capture_with("PROFPACK_STOP=1", {}).out}.stops > 0);
  CHECK(OpenedBundle{capture_with("PROFPACK_STOP=1", {"--no-stop"}).out}.stops == 0);
  CHECK(OpenedBundle{capture_with("PROFPACK_NO_STOP=1", {"--stop"}).out}.stops > 0);
}

TEST_CASE("Ctrl-Z leaves no thread stopped, even in the middle of a stop") {
  const Target busy{{target("busy")}};
  const auto process = Process::open(busy.pid());
  OpenCapture open{busy, {"--only", "cpu", "--cpu-source", "ptrace", "--cpu-hz", "10000"}};
  const auto agent = Process::open(open.pid());
  const auto has_traced_thread = [&] {
    return std::ranges::any_of(process->threads(), [&](pid_t tid) {
      return process->thread_status(tid).value_or(TaskStatus{}).tracer != 0;
    });
  };
  for (int round = repeats(100, 2000); round > 0; --round) {
    wait_until("a stop", [&] {
      for (int look = 0; look < 100; ++look) {
        if (has_traced_thread()) return true;
      }
      return false;
    });
    open.signal(SIGTSTP);
    wait_until("the suspension", [&] {
      return std::ranges::all_of(agent->threads(),
                                 [&](pid_t tid) { return state_of(*agent, tid) == 'T'; });
    });
    REQUIRE(!has_traced_thread());
    open.signal(SIGCONT);
  }
  CHECK(open.end().stops > 0);
}

TEST_SUITE_END();

}  // namespace profpack::test
