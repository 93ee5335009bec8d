#include <algorithm>

#include "paths.h"
#include "repeats.h"
#include "ways.h"

namespace profpack::test::faults {
namespace {

// The target spends that long adding stacks to its region, so it mostly dies in mid-update.
std::string death_order(std::mt19937& random) {
  return "die " + std::to_string(random() % 400) + "\n";
}

int check_bundle(const OpenedBundle& bundle) {
  for (const auto& [name, entry] : bundle.entries) {
    const std::string flaw = name + ": " + entry.reason;
    CHECK_MESSAGE((entry.status != "failed" && !contains(entry.reason, "overwritten")), flaw);
  }
  return bundle.files.contains("profiles/heap.pb.gz") ? check_paths(bundle.profile("heap")) : 0;
}

}  // namespace

TEST_SUITE_BEGIN("faults");

TEST_CASE("whenever the target is killed, a capture ends with a true bundle or a clear error") {
  const Way way = each_way();
  std::mt19937 random{static_cast<unsigned>(way.name.size())};
  const int rounds = repeats(2, 150);
  int bundles = 0;
  int stacks = 0;
  Duration slowest{};
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(round);
    Target program{way.target, way.host};
    // A window that went on without its target would outlast the wait for the agent.
    const std::string window = round % 2 == 0 ? "10m" : "10ms";
    Child agent{
        Arguments{profpack(), "capture", program.id(), "-o", "-", "--cpu", window} + way.options,
        way.host};
    await_random_moment(random, 60ms);
    program.send(death_order(random));
    const auto ordered = Clock::now();
    if (random() % 2 == 0) REQUIRE(program.finish().status == -SIGKILL);  // or it stays a zombie

    const Result result = agent.finish();
    slowest = std::max(slowest, Clock::now() - ordered);
    if (result.status == 0) {
      stacks += check_bundle(OpenedBundle{result.out});
      ++bundles;
    } else {
      CHECK(result.status == 1);
      CHECK_MESSAGE((contains(result.err, "no such process") || contains(result.err, "has exited")),
                    result.err);
      CHECK(result.out == "");
    }
  }
  if (is_long_form()) {
    MESSAGE(way.name, ": ", rounds, " deaths, ", bundles, " bundles, ", stacks,
            " stacks checked; the slowest ended in ", slowest / 1ms, " ms");
    CHECK(bundles > 0);
  }
}

TEST_CASE("a command that is killed while it adds to its region leaves no false stack") {
  std::mt19937 random;
  const int rounds = repeats(4, 200);
  int stacks = 0;
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(round);
    Target agent{{profpack(), "run", "--heap-rate", "1", "--only", "heap", "--force", "-o", "b.tar",
                  "--", target("steady")}};
    agent.send(death_order(random));
    REQUIRE(agent.finish().status == -SIGKILL);
    const OpenedBundle bundle = OpenedBundle::from_file("b.tar");
    CHECK(bundle["heap"].status == "ok");
    stacks += check_bundle(bundle);
  }
  CHECK(stacks > 0);
  if (is_long_form()) MESSAGE("run: ", rounds, " deaths, ", stacks, " stacks checked");
}

TEST_CASE("endless threads neither stall a capture nor swell it") {
  const Way way = Way::named(each_of({is_root() ? "perf" : "ptrace", "timer"}));
  Target program{way.target, way.host};
  program.command("swarm " + std::to_string(repeats(100, 2000)));
  const Arguments window{"--cpu", is_long_form() ? "20s" : "200ms"};
  const auto [bundle, peak_mib] = measured_capture(program, window + way.options, way.host);
  CHECK(bundle.profile("goroutine").total() >= 5);
  CHECK(peak_mib < kOrdinaryMib);
  program.command("check");
  if (is_long_form()) MESSAGE(way.name, ": endless threads took ", peak_mib, " MiB");
}

TEST_SUITE_END();

}  // namespace profpack::test::faults
