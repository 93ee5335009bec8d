#include "collectors/base/clock.h"
#include "collectors/linux/process.h"
#include "found.h"
#include "repeats.h"

namespace profpack::test {
namespace {

// Enough samples even where the target gets a twentieth of a core.
Arguments dense_window() { return {"--cpu", "1s", "--cpu-hz", "1000"}; }

// Of a thread named "looper" that runs this function of load_faults.
Found findings_of_loop(const std::string& loop, const Confinement& host = {}) {
  Target program{with_probe({target("load_faults")}), host};
  program.command("loop " + loop);
  OpenCapture open{program, {"--cpu-hz", "1000"}, host};
  const auto start = Clock::now();
  const double before = cpu_ns_of(program.pid());
  wait_until("a window with enough samples", [&] {
    return Clock::now() - start > 600ms && cpu_ns_of(program.pid()) > before + 500e6;
  });
  return Found{open.end()};
}

}  // namespace

TEST_SUITE_BEGIN("findings");

TEST_CASE("a thread that spins, in user space or around a system call, is the hottest path too") {
  const std::string loop = each_of({"wait_for_flag", "yield_for_flag", "count_until_flag"});
  const Found found = findings_of_loop(loop);
  CHECK_CONTAINS(found.only("spinning_thread").text(), "\"looper\"");
  CHECK_CONTAINS(evidence_of(found.only("spinning_thread")), loop);
  CHECK_CONTAINS(evidence_of(found.only("hot_path")), loop);
  CHECK(found.manifest.findings(0).severity() != "info");
}

TEST_CASE("a long computation in one loop is told of, and is no alarm") {
  const std::string loop = each_of({"digest", "dot_product", "matrix_product", "sieve",
                                    "short_hash", "logistic_map", "count_in_memory"});
  const Found found = findings_of_loop(loop);
  CHECK_CONTAINS(found.only("busy_loop").text(), "\"looper\"");
  CHECK(found.alarms() == "");
}

TEST_CASE("every source of samples tells a spin from a computation") {
  const Confinement host = host_with(each_cpu_source());
  CHECK(findings_of_loop("wait_for_flag", host).has("spinning_thread"));
  CHECK(findings_of_loop("short_hash", host).has("busy_loop"));
}

TEST_CASE("a tight loop that rests, and busy work that moves on, are not spinning") {
  Target program{{target("load_faults")}};
  CHECK(!Found{capture(program, {"--cpu", "50ms"})}.has("hot_path"));
  program.command("paced");
  program.command("varied");
  const Found found{capture(program, dense_window())};
  CHECK(found.has("hot_path"));
  CHECK(found.alarms() == "");
}

TEST_CASE("threads, descriptors and heap that pile up are each found") {
  Target program{with_probe({target("load_faults")}), {.limits = {{RLIMIT_NOFILE, 4096}}}};
  program.command("pile");
  const Found found{capture(program, {"--cpu", "2s"})};
  CHECK_CONTAINS(evidence_of(found.only("threads_growing")), "forgotten_thread");
  CHECK_CONTAINS(evidence_of(found.only("descriptors_growing")), "by kind: socket ");
  CHECK_CONTAINS(evidence_of(found.only("heap_growth")), "leaky_site");
  CHECK_CONTAINS(evidence_of(found.only("heap_sites")), "leaky_site");
  if (found.bundle.profile("heap").total() > 30e6) CHECK(found.has("memory_growth"));
}

TEST_CASE("a pool that warms up, and connections that open, are no alarm") {
  Target program{{target("load_faults")}, {.limits = {{RLIMIT_NOFILE, 1024}}}};
  program.command("trickle");
  const Found found{capture(program, {"--cpu", "3s"})};
  CHECK_CONTAINS(found.only("threads_growing").text(), "threads growing");
  CHECK_CONTAINS(found.only("descriptors_growing").text(), "descriptors growing");
  CHECK(found.alarms() == "");
}

TEST_CASE("growth that is about to reach a limit is an alarm") {
  Target program{{target("load_faults")}, {.limits = {{RLIMIT_NOFILE, 200}}}};
  program.command("trickle");
  const manifest::Finding pile =
      Found{capture(program, {"--cpu", "3s"})}.only("descriptors_growing");
  CHECK(pile.severity() == "warning");
  CHECK_CONTAINS(pile.text(), "the 200 that ulimit -n allows would be reached in");
}

TEST_CASE("growth that has outlasted a start-up is an alarm, even in a short window") {
  SKIP_UNLESS(is_long_form(), "tests/run-long");
  Target leaking{{target("load_faults")}, {.limits = {{RLIMIT_NOFILE, 4096}}}};
  Target busier{{target("load_faults")}, {.limits = {{RLIMIT_NOFILE, 4096}}}};
  leaking.command("trickle");
  const auto process = Process::open(leaking.pid());
  for (const int threads : {310, 620}) {
    wait_until("the leak", [&] { return process->thread_count() > threads; });
  }
  busier.command("trickle");
  const Found found{capture(leaking, {"--cpu", "3s"})};
  CHECK_CONTAINS(found.only("threads_growing").text(), "their ages show the same pace");
  CHECK_CONTAINS(found.only("descriptors_growing").text(), "the pace of its whole life");
  CHECK(Found{capture(busier, {"--cpu", "2s"})}.alarms() == "");
}

TEST_CASE("churn, and one step up, are no pile") {
  Target program{with_probe({target("load_faults")})};
  CHECK(!Found{capture(program)}.has("heap_sites"));
  program.command("churn");
  Child agent{{profpack(), "capture", program.id(), "--cpu", "1500ms", "-o", "-"}};
  await_sampling(agent);
  program.command("sockets 200");
  program.command("threads 30");
  const Found found{OpenedBundle{agent.finish().out}};
  CHECK(found.alarms() == "");
  CHECK_CONTAINS(evidence_of(found.only("heap_sites")), "cache_site");
  CHECK_MESSAGE(!found.has("heap_growth"), found.texts());
  CHECK(!found.has("memory_growth"));
  CHECK(!found.has("many_threads"));
}

TEST_CASE("descriptors near their limit, and not before") {
  Target program{{target("load_faults")}, {.limits = {{RLIMIT_NOFILE, 200}}}};
  program.command("sockets 160");
  const Found roomy{capture(program)};
  CHECK(roomy.alarms() == "");
  program.command("sockets " + std::to_string(185 - roomy.manifest.processes(0).descriptors()));
  const manifest::Finding near = Found{capture(program)}.only("descriptor_limit");
  CHECK(near.severity() == "warning");
  CHECK_CONTAINS(near.text(), "185 of the 200");
  program.command("sockets 15");
  CHECK(Found{capture(program)}.only("descriptor_limit").severity() == "critical");
}

TEST_CASE("threads near their user's limit, and not before") {
  // Only a user of its own has a known count.
  SKIP_UNLESS(is_root(), "root");
  const auto user = static_cast<uid_t>(1'000'000 + getpid());
  Target program{{target("load_faults")},
                 {.as_ordinary_user = true, .user = user, .limits = {{RLIMIT_NPROC, 300}}}};
  program.command("threads 200");
  CHECK(Found{capture(program)}.alarms() == "");
  program.command("threads 79");
  await_all_asleep(program);
  const Found found{capture(program)};
  CHECK_CONTAINS(found.only("thread_limit").text(), "280 of the 300");
  CHECK_CONTAINS(found.only("many_threads").text(), "279 of 280");
}

TEST_SUITE_END();

}  // namespace profpack::test
