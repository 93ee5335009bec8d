#include <fcntl.h>

#include <algorithm>

#include "collectors/link/engine_link.h"
#include "repeats.h"
#include "ways.h"

namespace profpack::test::faults {
namespace {

constexpr Duration kLease = 1s;

bool is_traced(const Process& process) {
  return std::ranges::any_of(process.threads(), [&](pid_t tid) {
    return process.thread_status(tid).value_or(TaskStatus{}).tracer != 0;
  });
}

void check_runs_free(Child& program) {
  const auto process = Process::open(program.pid());
  REQUIRE(!is_traced(*process));
  program.command("check");  // a thread that is stopped would never let it answer
  REQUIRE(program.fact("signals_missed") == 0);
}

// All that a capture turns on in a probe ends at one of these deadlines.
void check_everything_lapses(const Child& program, bool waits_in_full) {
  using region::Header;
  const auto process = Process::open(program.pid());
  const auto region = ProbeRegion::find(*process);
  std::vector<std::size_t> deadlines{offsetof(Header, control.timer.deadline_ns),
                                     offsetof(Header, control.timer.stacks_deadline_ns),
                                     offsetof(Header, control.trace_deadline_ns)};
  if (const region::Offset engine = region->header().engine) {
    deadlines.push_back(engine + offsetof(region::Engine, cpu_deadline_ns));
  }
  Clock::time_point latest;
  for (const std::size_t place : deadlines) {
    const Clock::time_point deadline{Duration{region->read<std::int64_t>(place).value_or(0)}};
    REQUIRE(deadline <= Clock::now() + kLease);
    // Bringing it forward saves a second, and lets the next round start everything afresh.
    if (std::int64_t past = 1; !waits_in_full) region->write(place, bytes_of(past));
    if (waits_in_full) latest = std::max(latest, deadline);
  }
  wait_until("all to lapse", [&] {
    if (has_engine(*region)) {
      const EngineLink engine{region, ForeignClock::of(nullptr)};
      if (!waits_in_full) engine.wake();
      const auto profiler = engine.state().value_or(region::Engine{}).profiler;
      if (profiler == region::ProfilerState::kRunning) return false;
    }
    return Clock::now() > latest && !has_samplers(program.pid());
  });
}

void await_collecting(const Child& agent) {
  const auto process = Process::open(agent.pid());
  wait_until("a collector", [&] { return process->threads().size() > 2 || process->has_ended(); });
}

// A stop is over in microseconds, which chance alone would seldom hit.
bool await_stop(const Child& program) {
  const auto process = Process::open(program.pid());
  for (const auto end = Clock::now() + 20ms; Clock::now() < end;) {
    if (is_traced(*process)) return true;
  }
  return false;
}

}  // namespace

TEST_SUITE_BEGIN("faults");

TEST_CASE("whenever profpack is killed, the target runs on, and what was turned on lapses") {
  const Way way = each_way();
  Target program{way.target, way.host};
  const bool has_probe = way.target.size() > 1;
  const bool stops = way.name == "ptrace";
  const Arguments capture{profpack(), "capture", program.id(), "--cpu", "30ms", "-o", "b.tar"};
  std::mt19937 random;
  int kills = 0;
  int aimed = 0;
  for (int round = 1; kills < repeats(6, 1000); ++round) {
    CAPTURE(round);
    Child agent{capture + way.options, way.host};
    if (round % 10 != 0) await_collecting(agent);
    const bool aims = stops && round % 2 == 0;
    await_random_moment(random, aims ? 10ms : 60ms);
    if (aims) aimed += static_cast<int>(await_stop(program));
    agent.signal(SIGKILL);
    const Result result = agent.finish();
    REQUIRE_MESSAGE((result.status == -SIGKILL || result.status == 0), result.err);
    kills += static_cast<int>(result.status == -SIGKILL);

    check_runs_free(program);
    if (has_probe) check_everything_lapses(program, round % 100 == 0);
    if (fs::exists("b.tar")) CHECK(!OpenedBundle::from_file("b.tar").entries.empty());
    fs::remove("b.tar");
  }
  // Only a stop or a signal can touch a wait. docs/safety.md says when.
  const double cut_short = program.fact("waits_cut_short");
  CHECK(cut_short <= (stops || way.name == "signal" ? 1 + aimed / 20 : 0));
  if (is_long_form()) {
    MESSAGE(way.name, ": ", kills, " kills, ", aimed, " aimed at a stop; ", cut_short,
            " waits cut short");
  }
}

TEST_CASE("whenever `run` is killed, its command either never starts or runs on") {
  std::mt19937 random;
  int survivors = 0;
  const int rounds = repeats(6, 1000);
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(round);
    // The shell keeps the pipes, and the process group, for as long as the command has them.
    Child shell{{"sh", "-c", "exec 3<&0; \"$@\" <&3 & echo $!; wait $!; echo killed", "sh",
                 profpack(), "run", "--force", "-o", "b.tar", "--", target("steady")}};
    const pid_t agent = std::stoi(shell.read_until("\n"));
    await_random_moment(random, 40ms);
    kill(agent, SIGKILL);
    const std::string before = shell.read_until("killed\n");
    try {
      shell.send("check\n");
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): nothing had started
    }
    // Nothing that is left behind may hold the output open, or this would not return.
    const std::string output = before + shell.finish().out;
    CHECK(contains(output, "signals_missed 0\n") == contains(output, "ready\n"));
    survivors += static_cast<int>(contains(output, "ready\n"));
  }
  if (is_long_form()) {
    MESSAGE("run: ", rounds, " kills, ", survivors, " of them after the command's start");
    CHECK(survivors > 0);
  }
}

TEST_SUITE_END();

}  // namespace profpack::test::faults
