// Numbers are what the target measures for itself.
#include <cmath>

#include "repeats.h"
#include "sources.h"

namespace profpack::test {
namespace {

int work_ms() { return repeats(150, 3000); }
Arguments shares() { return {target("shares"), std::to_string(work_ms())}; }

}  // namespace

TEST_SUITE_BEGIN("shares");

TEST_CASE("equal work weighs the same in an old thread and a new one, in series and in parallel") {
  const std::string source = each_way_of_sampling();
  Target program{with_probe(shares())};
  OpenCapture open{program, dense_samples(source)};  // above the tick of most kernels
  const double before = cpu_ns_of(program.pid());
  program.command("parallel");
  program.command("equals");
  const double used = cpu_ns_of(program.pid()) - before;
  const OpenedProfile cpu = open.end().profile("cpu");

  const double work = 1e6 * work_ms();
  for (const char* function : {"in_old_thread", "in_new_thread"}) {
    CHECK_NEAR(cpu.under(function).total(), work, 0.2 * work);
  }
  const double all_cores = work * program.fact("cores");
  for (const char* function : {"in_series", "in_parallel"}) {
    CHECK_NEAR(cpu.under(function).total(), all_cores, 0.2 * all_cores);
  }
  CHECK_NEAR(cpu.total(), used, 0.1 * used);
}

TEST_CASE("work that keeps time with the sampling period is not seen at one phase only") {
  SKIP_UNLESS(!perf_source().empty(), "perf events");
  const std::string source = perf_source();
  Target program{with_probe(shares())};
  OpenCapture open{program, {"--cpu-source", source}};
  program.command("beat");
  const OpenedProfile cpu = open.end().profile("cpu");
  const double on = cpu.under("on_the_beat").total("samples");
  const double both = on + cpu.under("off_the_beat").total("samples");
  CHECK_NEAR(on / both, 0.5, kSigmas * std::sqrt(0.25 / both));
}

TEST_CASE("many short waits and a few long ones each add up, across changes of rate") {
  Target program{with_probe(shares())};
  constexpr double kCoarseRateNs = 1e6;
  for (const char* rate : {"1ns", "1ms", "10us"}) {
    REQUIRE(run({profpack(), "rates", program.id(), "--block-rate", rate}).status == 0);
    program.command("contend");
  }
  const OpenedBundle bundle = capture(program, {"--only", "block,mutex"});
  const OpenedProfile block = bundle.profile("block").where("kind", "lock");
  const double often = program.fact("wait_often");
  const double rarely = program.fact("wait_rarely");
  CHECK_NEAR(block.under("wait_often").total(), often,
             0.05 * often + kSigmas * std::sqrt(often / 3 * kCoarseRateNs));
  CHECK_NEAR(block.under("wait_rarely").total(), rarely, 0.05 * rarely);
  CHECK(block.under("wait_rarely").total("contentions") <= 6);
  // The time that a woken waiter takes to run is nobody's.
  const OpenedProfile mutex = bundle.profile("mutex");
  const double handoff = mutex.under("[handoff]").total();
  CHECK_NEAR(mutex.under("hold_briefly").total() + handoff / 2, often, 0.1 * often + handoff / 2);
  CHECK_NEAR(mutex.under("hold_long").total() + handoff / 2, rarely, 0.1 * rarely + handoff / 2);
}

TEST_CASE("bytes are right in threads too brief for a sample, and in step with the rate") {
  constexpr double kRate = 65'536;
  Target program{with_probe(shares(), {"--heap-rate", "64KiB"})};
  const int rounds = repeats(1, 20);
  for (int round = 0; round < rounds; ++round) program.command("allocate");
  const OpenedProfile allocs = capture(program, {"--only", "allocs"}).profile("allocs");
  const double bytes = 40e6 * rounds;
  for (const char* function : {"in_brief_thread", "small_in_step", "large_in_step"}) {
    CHECK_NEAR(allocs.under(function).total(), bytes, kSigmas * std::sqrt(bytes * kRate));
  }
}

TEST_SUITE_END();

}  // namespace profpack::test
