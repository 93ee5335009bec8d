#include "collectors/base/clock.h"
#include "found.h"

namespace profpack::test {
namespace {

// Enough samples even where the target gets a twentieth of a core.
Arguments dense_window() { return {"--cpu", "1s", "--cpu-hz", "1000"}; }

Found well_sampled(const Child& program) {
  OpenCapture open{program, {"--cpu-hz", "1000"}};
  const auto start = Clock::now();
  const double before = cpu_ns_of(program.pid());
  wait_until("a window with enough samples", [&] {
    return Clock::now() - start > 600ms && cpu_ns_of(program.pid()) > before + 200e6;
  });
  return Found{open.end()};
}

}  // namespace

TEST_SUITE_BEGIN("findings");

TEST_CASE("a thread that spins, in user space or around a system call, is the hottest path too") {
  const std::string command = each_of({"spin", "yield"});
  const std::string loop = command == "spin" ? "wait_for_flag" : "yield_for_flag";
  Target program{{target("load_faults")}};
  program.command(command);
  const Found found = well_sampled(program);
  CHECK_CONTAINS(found.only("spinning_thread").text(), tid_of(program, "spinner") + " \"spinner\"");
  CHECK_CONTAINS(evidence_of(found.only("spinning_thread")), loop);
  CHECK_CONTAINS(evidence_of(found.only("hot_path")), loop);
  CHECK(found.manifest.findings(0).severity() != "info");
}

TEST_CASE("a long computation in one loop is told of, and is no alarm") {
  Target program{{target("load_faults")}};
  program.command("digest");
  const Found found = well_sampled(program);
  CHECK_CONTAINS(found.only("busy_loop").text(), "\"digest\"");
  CHECK(found.alarms() == "");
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
  Target program{with_probe({target("load_faults")})};
  program.command("pile");
  const Found found{capture(program, {"--cpu", "2s"})};
  CHECK_CONTAINS(evidence_of(found.only("threads_growing")), "forgotten_thread");
  CHECK_CONTAINS(evidence_of(found.only("descriptors_growing")), "by kind: socket ");
  CHECK_CONTAINS(evidence_of(found.only("heap_growth")), "leaky_site");
  CHECK_CONTAINS(evidence_of(found.only("heap_sites")), "leaky_site");
  CHECK(found.only("threads_growing").severity() == "warning");
  if (found.bundle.profile("heap").total() > 30e6) CHECK(found.has("memory_growth"));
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
