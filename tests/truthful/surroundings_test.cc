// What profpack may not assume about a process: whose clock it has, and who used its tree's time.
#include "collectors/profiles/cpu_ledger.h"
#include "shell.h"

namespace profpack::test {
namespace {

Arguments with_clock_ahead(const std::string& seconds) {
  return {"unshare", "--time", "--monotonic=" + seconds, "--fork", "--kill-child"};
}

}  // namespace

TEST_SUITE_BEGIN("truthful-surroundings");

TEST_CASE("time namespaces change no profile") {
  SKIP_UNLESS(run(with_clock_ahead("1") + Arguments{"true"}).status == 0, "time namespaces");
  const std::string which = each_of(
      {"perf, agent ahead", "perf, target ahead", "timer, agent ahead", "timer, target ahead"});
  const std::string source = which.substr(0, which.find(','));
  const bool is_agent_ahead = contains(which, "agent");
  const Target busy{with_clock_ahead(is_agent_ahead ? "-20" : "864000") +
                    with_probe({target("busy")})};
  const Result result = run(with_clock_ahead(is_agent_ahead ? "864000" : "-20") +
                            Arguments{profpack(), "capture", busy.id(), "--cpu", "700ms",
                                      "--cpu-hz", "500", "--cpu-source", source, "-o", "-"});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  const OpenedProfile cpu = OpenedBundle{result.out}.profile("cpu");
  CHECK(cpu.where("thread", "worker").total() > 0.7 * cpu.total());
  // A lease that was written in the agent's time would last for days.
  const auto pid = std::stoi(shell("cat /proc/" + busy.id() + "/task/*/children"));
  wait_until("the timers to stop", [&] { return !has_samplers(pid); });
}

TEST_CASE("time that no sample shows is not charged to the shell that started a pipeline") {
  const Result result = run({profpack(), "run", "--cpu-hz", "10", "-o", "b.tar", "--", "sh", "-c",
                             "for n in $(seq 150); do echo a | cut -c1 | grep -c a; done"},
                            {.refused_syscalls = {SYS_bpf}});  // or whole CPUs would be sampled
  REQUIRE(result.status == 0);
  const OpenedProfile cpu = OpenedBundle::from_file("b.tar").profile("cpu");
  CHECK(cpu.under("[unsampled]").total() > 0.3 * cpu.total());
  CHECK(cpu.where("process", "sh").total() < 0.5 * cpu.total());
}

TEST_CASE("a process that was seen to use unsampled time keeps it") {
  const auto usage = [](Duration of_child, Duration of_all) {
    return Event{
        TreeUsage{.processes = {{.label = {1, "sh"}}, {.label = {2, "cut"}, .cpu = of_child}},
                  .cpu = of_all}};
  };
  CpuLedger ledger;
  ledger.fold(usage(5s, 6s));
  ledger.fold({CpuSample{{{2, "cut"}, 2}, {}, 1s}});
  ledger.fold(usage(8s, 13s));
  std::map<std::string, Duration> unsampled;
  for (const CpuSample& part : ledger.shortfall(10ms))
    unsampled[part.thread.process.name] += part.cpu;
  CHECK(unsampled == std::map<std::string, Duration>{{"cut", 2s}, {"", 4s}});
}

TEST_SUITE_END();

}  // namespace profpack::test
