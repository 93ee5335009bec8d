// Alarms reach those who open no bundle: cron, the log and the counters.
#include <thread>

#include "fixtures.h"

namespace profpack::test {
namespace {

void deadlock(Target& program) {
  program.command("crossed");
  await_all_asleep(program);
}

Result from_cron(const Child& program, const std::string& severity) {
  return run({profpack(), "capture", program.id(), "--only", "thread", "--quiet", "--strict",
              "--dir", "kept", "--fail-on", severity});
}

TEST_SUITE("alarms") {
  TEST_CASE("--fail-on is silent on a healthy target, and prints a deadlock and exits with 5") {
    Target program{{target("lock_faults")}};
    const Result healthy = from_cron(program, "warning");
    CHECK(healthy.status == 0);
    CHECK(healthy.out + healthy.err == "");
    deadlock(program);
    const Result stuck = from_cron(program, "critical");
    CHECK(stuck.status == 5);
    CHECK(stuck.err.starts_with("profpack: kept/"));
    CHECK_CONTAINS(stuck.err, ".tar.gz: critical: deadlock");
    CHECK(std::ranges::count(stuck.err, '\n') == 1);
  }

  TEST_CASE("a warning fails only --fail-on warning, and no other word is taken") {
    Target program{holder()};
    program.command("backlog 5");
    CHECK(from_cron(program, "critical").status == 0);
    CHECK(from_cron(program, "warning").status == 5);
    const Result mistyped = from_cron(program, "error");
    CHECK(mistyped.status == 2);
    CHECK_CONTAINS(mistyped.err, "write warning or critical");
  }

  TEST_CASE("a target that is killed during a capture fails --fail-on, and no other job") {
    const std::string severity = each_of({"warning", "critical", ""});
    const Target program{{target("grower")}};
    Child capture{
        Arguments{profpack(), "capture", program.id(), "--cpu", "30s", "--quiet", "-o", "b.tar"} +
        (severity.empty() ? Arguments{} : Arguments{"--fail-on", severity})};
    std::this_thread::sleep_for(std::chrono::seconds{2});
    program.signal(SIGKILL);
    const Result result = capture.finish();
    CHECK(result.status == (severity.empty() ? 0 : 5));
    CHECK(result.err ==
          (severity.empty() ? "" : "profpack: b.tar: the target ended during the capture\n"));
  }

  TEST_CASE("under run, a crash of a child fails a command that succeeds") {
    const Arguments command{"--", "sh", "-c", "ulimit -c 0; \"$0\" null_read; exit $1",
                            target("faults")};
    const Arguments options{profpack(), "run", "--quiet", "--dir", "kept", "--fail-on", "warning"};
    CHECK(run(options + command + Arguments{"0"}).status == 5);
    CHECK(run(options + command + Arguments{"7"}).status == 7);
  }

  TEST_CASE("an agent logs and counts the alarms of its own bundles and of its callers'") {
    Target program{{target("lock_faults")}};
    deadlock(program);
    Watcher agent{{program.id(), "--on-signal", "USR1", "--cpu", "0"}};
    const std::string counter = R"(alarms_total{kind="deadlock",severity="critical"})";
    agent.signal(SIGUSR1);
    agent.read_until(": critical: deadlock");
    CHECK(metric(counter) == 1);
    REQUIRE(get("/debug/pprof/all").status == 200);
    agent.read_until(": critical: deadlock");
    CHECK(metric(counter) == 2);
    program.signal(SIGKILL);
    agent.read_until("The process was killed by SIGKILL");
    CHECK(metric(R"(alarms_total{kind="death",severity="critical"})") == 1);
  }
}

}  // namespace
}  // namespace profpack::test
