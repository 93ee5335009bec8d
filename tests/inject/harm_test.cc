#include <algorithm>
#include <random>

#include "collectors/base/clock.h"
#include "collectors/linux/process.h"
#include "fixtures.h"
#include "repeats.h"

namespace profpack::test::inject {
namespace {

void check_ends_well(Child& program, int signal) {
  program.signal(signal);
  const Result result = program.finish();
  REQUIRE_MESSAGE(result.status == 0, result.err);
}

Arguments restless(const std::string& mode) {
  return {target("restless"), target("plugin-a.so"), mode};
}

Arguments injector(const Child& program) {
  return {profpack(), "capture", program.id(), "--inject", "--no-children", "--cpu",
          "0",        "--only",  "heap",       "--force",  "-qo",           "b.tar"};
}

// Spins, since a borrowing is over in a millisecond. False if the agent ends first.
bool await_borrowing(const Child& program, const Child& agent) {
  const auto process = Process::open(program.pid());
  const auto injecting = Process::open(agent.pid());
  const auto is_traced = [&](pid_t tid) {
    return process->thread_status(tid).value_or(TaskStatus{}).tracer != 0;
  };
  while (!injecting->has_ended()) {
    if (std::ranges::any_of(process->threads(), is_traced)) return true;
  }
  return false;
}

}  // namespace

TEST_SUITE_BEGIN("inject-harm");

TEST_CASE("the borrowed thread gets back its registers, errno, masks and wait") {
  const std::string place = each_of(
      {"running", "poll", "epoll", "ppoll", "suspend", "sleep", "read", "semaphore", "handler"});
  Target program{{target("exacting"), place}};
  if (place != "running") await_all_asleep(program);
  inject(program);
  if (place != "running") await_all_asleep(program);
  check_ends_well(program, SIGUSR1);
}

TEST_CASE("on a kernel before 5.1, only a wait whose mask may be the wrong one is left alone") {
  const std::string place = each_of({"poll", "epoll", "ppoll", "suspend"});
  Target program{{target("exacting"), place}};
  await_all_asleep(program);
  run(injector(program), {.on_old_kernel = true});
  CHECK(contains(maps_of(program), "libprofpack-probe") == (place != "suspend"));
  await_all_asleep(program);
  check_ends_well(program, SIGUSR1);
}

TEST_CASE("a sleep that has been interrupted before goes on as well") {
  Target program{{target("exacting"), each_of({"poll", "sleep"})}};
  const auto process = Process::open(program.pid());
  await_all_asleep(program);
  program.signal(SIGSTOP);
  wait_until("the stop", [&] { return process->stat().value_or(TaskStat{}).state == 'T'; });
  program.signal(SIGCONT);
  await_all_asleep(program);
  inject(program);
  await_all_asleep(program);
  check_ends_well(program, SIGUSR1);
}

TEST_CASE("a signal that comes during the loading still ends the wait") {
  for (int round = 0; round < repeats(3, 50); ++round) {
    Target program{{target("exacting"), round % 2 == 0 ? "poll" : "read"}};
    await_all_asleep(program);
    Child agent{injector(program)};
    await_borrowing(program, agent);
    check_ends_well(program, SIGUSR1);
  }
}

TEST_CASE("programs that allocate, load, fork and take signals in tight loops come to no harm") {
  const std::string mode = each_of({"alone", "threads", "forks"});
  const int rounds = repeats(3, 334);
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(round);
    Target program{restless(mode)};
    inject(program, {"--no-children", "--stay", "--heap-rate", round % 2 == 0 ? "1" : "512KiB"});
    check_ends_well(program, SIGTERM);
  }
}

TEST_CASE("at whichever step profpack is killed, the target is whole, and can be injected again") {
  std::mt19937 random;
  std::map<std::string, int> outcomes;
  for (int round = 0; round < repeats(9, 300); ++round) {
    CAPTURE(round);
    const bool is_exacting = round % 3 != 0;
    Target program{is_exacting ? Arguments{target("exacting"), round % 3 == 1 ? "running" : "ppoll"}
                               : restless("alone")};
    const std::string before = maps_of(program);
    Child agent{injector(program)};
    if (await_borrowing(program, agent)) {
      for (const auto end = Clock::now() + random() % 1500 * 1us; Clock::now() < end;) {
      }
    }
    agent.signal(SIGKILL);
    const bool was_killed = agent.finish().status == -SIGKILL;
    if (is_exacting && round % 3 == 2) await_all_asleep(program);
    const std::string after = maps_of(program);
    const char* early = after == before ? "before any change" : "in between";
    if (was_killed && is_exacting)
      ++outcomes[contains(after, "libprofpack-probe") ? "after the hand-over" : early];
    inject(program, {"--no-children"});
    check_ends_well(program, is_exacting ? SIGUSR1 : SIGTERM);
  }
  if (!is_long_form()) return;
  for (const auto& outcome : outcomes) MESSAGE("killed ", outcome.first, ": ", outcome.second);
  CHECK(outcomes.size() == 3);
}

TEST_SUITE_END();

}  // namespace profpack::test::inject
