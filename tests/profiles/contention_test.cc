#include "testing.h"

namespace profpack::test {

TEST_SUITE_BEGIN("contention");

TEST_CASE("a lock's delay is charged to its waiters in block, and to its holder in mutex") {
  const Confinement user{.as_ordinary_user = true, .refused_syscalls = {SYS_perf_event_open}};
  Target program{with_probe({target("waits")}), user};
  program.command("convoy");
  const double waited = program.fact("waited");
  const OpenedBundle bundle = capture(program, {"--cpu", "0"}, user);

  const OpenedProfile block = bundle.profile("block").where("kind", "lock");
  CHECK_NEAR(block.under("quick_waiter").total(), waited, 0.1 * waited);
  CHECK_NEAR(block.under("quick_waiter").total("contentions"), 60, 6);
  CHECK(block.under("slow_holder").total() < 0.01 * waited);

  const OpenedProfile mutex = bundle.profile("mutex");
  CHECK_NEAR(mutex.under("slow_holder").total(), waited, 0.1 * waited);
  CHECK_NEAR(mutex.total(), waited, 0.1 * waited);
}

TEST_CASE("a hammered lock's delay adds up, also across a change of rate") {
  Target program{with_probe({target("waits")})};
  program.command("hammer");
  double waited = program.fact("waited");
  const OpenedProfile mutex = capture(program).profile("mutex");
  CHECK_NEAR(mutex.under("hammer").total() + mutex.under("[handoff]").total(), waited,
             0.1 * waited);

  REQUIRE(run({profpack(), "rates", program.id(), "--block-rate", "200us"}).status == 0);
  program.command("hammer");
  waited += program.fact("waited");
  CHECK_NEAR(capture(program).profile("block").under("hammer").total(), waited, 0.1 * waited);
}

TEST_CASE("short holds, which are sampled, still add up and go to the longer holder") {
  Target program{with_probe({target("waits")})};
  program.command("briefly");
  const double waited = program.fact("waited");
  const OpenedProfile mutex = capture(program).profile("mutex");
  CHECK_NEAR(mutex.total(), waited, 0.1 * waited);
  CHECK(mutex.under("holds_9us").total() > 1.3 * mutex.under("holds_3us").total());
}

TEST_CASE("each kind of wait is timed and labelled, and each kind of lock has its holder") {
  Target program{with_probe({target("waits")})};
  program.command("kinds");
  const OpenedBundle bundle = capture(program);

  const std::map<std::string, std::string> kinds{
      {"on_condition", "condition"}, {"on_semaphore", "semaphore"}, {"on_barrier", "barrier"},
      {"on_join", "join"},           {"on_atomic", "futex"},        {"on_future", "futex"},
      {"on_rwlock", "lock"},         {"on_timeout", "lock"},        {"on_c11_lock", "lock"}};
  for (const auto& entry : kinds) {
    CAPTURE(entry.first);
    const double waited = program.fact(entry.first);
    CHECK_NEAR(bundle.profile("block").under(entry.first).where("kind", entry.second).total(),
               waited, 0.1 * waited);
  }

  const std::map<std::string, std::string> holders{{"on_rwlock", "holds_rwlock"},
                                                   {"on_timeout", "holds_past_timeout"},
                                                   {"on_c11_lock", "holds_c11_lock"},
                                                   {"on_released_by_wait", "holds_until_wait"}};
  for (const auto& entry : holders) {
    CAPTURE(entry.first);
    const double waited = program.fact(entry.first);
    CHECK_NEAR(bundle.profile("mutex").under(entry.second).total(), waited, 0.1 * waited);
  }
}

TEST_CASE("a program that never waited gives empty profiles that are ok") {
  const Target program{with_probe({target("heap")})};
  const OpenedBundle bundle = capture(program);
  CHECK(bundle["mutex"].status == "ok");
  CHECK(bundle.profile("mutex").samples.empty());
}

TEST_SUITE_END();

}  // namespace profpack::test
