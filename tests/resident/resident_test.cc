// The resident profile, of programs that touch known amounts.
#include <fcntl.h>

#include "../findings/found.h"
#include "../schedule/unattended.h"
#include "collectors/linux/memory_counts.h"
#include "collectors/resident/claims.h"
#include "repeats.h"
#include "shell.h"

namespace profpack::test {
namespace {

constexpr double kMib = 1 << 20;
const Confinement kUser{.as_ordinary_user = true};

bool may_sample_faults() {
  return std::stoi(read_file_at(AT_FDCWD, "/proc/sys/kernel/perf_event_paranoid").value_or("3")) <=
         2;
}

double mib_under(const OpenedProfile& profile, const std::string& function) {
  return profile.under(function).total() / kMib;
}

double anonymous_mib_of(const Child& program) {
  const auto counts = MemoryCounts::of(*Process::open(program.pid()));
  return static_cast<double>(counts.value_or(MemoryCounts{}).resident.anonymous) / kMib;
}

Found capture_during(Child& program, const Arguments& commands, const Confinement& host = kUser) {
  OpenCapture open{program, {}, host};
  for (const std::string& command : commands) program.command(command);
  return Found{open.end()};
}

// The first of those that are about memory.
manifest::Finding memory_finding(const Found& found) {
  for (const manifest::Finding& finding : found.manifest.findings()) {
    if (finding.kind().ends_with("_growth") || finding.kind() == "heap_sites") return finding;
  }
  FAIL("no finding is about memory: ", found.texts());
  return {};
}

}  // namespace

TEST_SUITE_BEGIN("resident");

TEST_CASE("leaks by malloc, a pool and mmap are measured beside ten times as much churn") {
  SKIP_UNLESS(may_sample_faults(), "perf events without root");
  const std::string build =
      each_of({"toucher", "toucher-static", "huge toucher", "huge toucher-static"});
  const bool is_huge = build.starts_with("huge");
  Target program{{target(build.substr(build.find("toucher")))}, kUser};
  if (is_huge) program.command("huge 0");
  const double before = anonymous_mib_of(program);
  const double each = is_huge ? 192 : 48;
  const Found found = capture_during(program, {"leaks " + std::to_string(int(each))});
  const OpenedProfile resident = found.bundle.profile("resident");
  for (const std::string leak : {"leak_by_heap", "leak_by_pool", "leak_by_mmap"}) {
    CAPTURE(leak);
    CHECK_NEAR(mib_under(resident, leak), each, each / 10);
  }
  CHECK(mib_under(resident, "churn") < each / 50);
  CHECK_NEAR(resident.total() / kMib, anonymous_mib_of(program) - before, each / 10);
  CHECK(found.bundle["resident"].source == (is_root() ? "perf-user" : found.bundle["cpu"].source));
  CHECK(memory_finding(found).kind() == "resident_growth");
  CHECK_CONTAINS(memory_finding(found).sentence().function(), "leak_by_");
}

TEST_CASE("on a kernel that does not tell a page's size, huge pages are still found") {
  SKIP_UNLESS(may_sample_faults(), "perf events without root");
  Target program{{target("toucher")}, kUser};
  const bool is_huge = each_of({"huge", "small"}) == "huge";
  if (is_huge) program.command("huge 0");
  const double each = is_huge ? 192 : 48;
  const OpenedProfile resident = capture_during(program, {"leaks " + std::to_string(int(each))},
                                                {.as_ordinary_user = true, .on_old_kernel = true})
                                     .bundle.profile("resident");
  for (const std::string leak : {"leak_by_heap", "leak_by_pool", "leak_by_mmap"}) {
    CAPTURE(leak);
    CHECK_NEAR(mib_under(resident, leak), each, each / 10);
  }
  CHECK(mib_under(resident, "churn") < each / 50);
}

TEST_CASE("huge pages amid a buffer's small ones are its toucher's, unlike populated ones") {
  SKIP_UNLESS(may_sample_faults(), "perf events without root");
  Target program{{target("toucher")}, kUser};
  const Confinement host{.as_ordinary_user = true,
                         .on_old_kernel = each_of({"new", "old"}) == "old"};
  // The pool's mapping lies between, since a huge page's sample reaches 64 MiB.
  const OpenedProfile resident =
      capture_during(program, {"huge 0", "unaligned 400", "pool 2", "populate 100"}, host)
          .bundle.profile("resident");
  CHECK_NEAR(mib_under(resident, "leak_by_mmap"), 400, 40);
  CHECK_NEAR(mib_under(resident, "[unsampled]"), 100, 40);
}

TEST_CASE("without root, a program that switches often has perf events only while it grows") {
  SKIP_UNLESS(may_sample_faults(), "perf events without root");
  Target program{{target("toucher")}, kUser};
  OpenCapture open{program, {"--only", "resident"}, kUser};
  CHECK(perf_events_of(open) > 0);
  program.command("switch 0");
  wait_until("the events to close", [&] { return perf_events_of(open) == 0; });
  program.command("malloc 1");
  wait_until("the events to open", [&] { return perf_events_of(open) > 0; });
  program.command("slowly 24");
  CHECK_NEAR(mib_under(open.end().profile("resident"), "leak_by_pool"), 24, 2.4);
}

TEST_CASE("pages go to half the samples that they should have had, but not to a tenth") {
  const auto explains_70 = [](double samples) {
    Claim claim{.bytes = samples, .variance = samples};
    return share_out(std::array{&claim}, 70, Room::kLimit);
  };
  CHECK(explains_70(33));
  CHECK(!explains_70(7));
}

TEST_CASE("one sample of a stack that releases memory gets nothing amid a leak, but counts alone") {
  Claim leak{.bytes = 90};
  Claim churn{.bytes = 5, .variance = 20, .released_share = 0.99};
  share_out(std::array{&churn}, 5, Room::kLimit);
  CHECK(churn.bytes == 5);
  share_out(std::array{&leak, &churn}, 95, Room::kLimit);
  CHECK(churn.bytes == 0);
}

TEST_CASE("a page belongs to its latest toucher, and stacks and shared memory count") {
  SKIP_UNLESS(may_sample_faults(), "perf events without root");
  Target program{{target("toucher")}, kUser};
  const OpenedProfile resident =
      capture_during(program, {"twice 64", "shared 32", "stack 6", "zeros 64"})
          .bundle.profile("resident");
  CHECK_NEAR(mib_under(resident, "touch_second"), 64, 6);
  CHECK(mib_under(resident, "touch_first") < 1.3);
  CHECK_NEAR(mib_under(resident.where("memory", "shared"), "touch_shared"), 32, 3);
  CHECK_NEAR(mib_under(resident, "go_deep"), 6, 0.6);
  CHECK(mib_under(resident, "only_read") == 0);
}

TEST_CASE("growth that no fault explains is a frame of its own") {
  SKIP_UNLESS(may_sample_faults(), "perf events without root");
  Target program{{target("toucher")}, kUser};
  const Found found = capture_during(program, {"populate 40", "read 24", "churn 200"});
  CHECK_NEAR(mib_under(found.bundle.profile("resident"), "[unsampled]"), 64, 2);
  CHECK(!found.has("resident_growth"));
  if (!is_root()) return skip_part("root, to sample the kernel's faults");
  const OpenedProfile as_root = capture_during(program, {"read 24"}, {}).bundle.profile("resident");
  CHECK_NEAR(mib_under(as_root, "(anonymous namespace)::read_zeros"), 24, 2.4);
}

TEST_CASE("copies after a fork are told apart, and are no growth") {
  SKIP_UNLESS(may_sample_faults(), "perf events without root");
  Target program{{target("toucher")}, kUser};
  program.command("older 96");
  const Found found = capture_during(program, {"fork 96"});
  const OpenedProfile resident = found.bundle.profile("resident");
  CHECK_NEAR(mib_under(resident.under("[copied after fork]"), "touch_second"), 96, 14);
  CHECK(resident.total() - resident.under("[copied after fork]").total() < kMib);
  CHECK(!found.has("resident_growth"));
}

TEST_CASE("a process at its working size has no finding, and one that grows has one") {
  SKIP_UNLESS(may_sample_faults(), "perf events without root");
  Target program{{target("toucher")}, kUser};
  CHECK_CONTAINS(run({profpack(), "doctor", program.id()}, kUser).out, "or read resident");
  CHECK(!capture_during(program, {"pool 32", "churn 1000"}).has("resident_growth"));
  const Found found = capture_during(program, {"slowly 12"});
  CHECK_CONTAINS(found.only("resident_growth").text(), "leak_by_pool touched 12");
  CHECK_CONTAINS(found.bundle.files.at("summary.txt"), "resident shows");
  CHECK_CONTAINS(run({profpack(), "doctor", program.id()}, kUser).out,
                 "the resident profile also sees");
}

TEST_CASE("growth that the heap profile explains is one finding, and a pool's is not the heap's") {
  SKIP_UNLESS(may_sample_faults(), "perf events without root");
  Target program{with_probe({target("toucher")}), kUser};
  const Found by_malloc = capture_during(program, {"churn 50", "malloc 200"});
  CHECK(!by_malloc.has("resident_growth"));
  CHECK_CONTAINS(evidence_of(by_malloc.only("heap_growth")), "leak_by_heap touched");
  const Found by_pool = capture_during(program, {"malloc 8", "slowly 16", "pool 100"});
  CHECK(memory_finding(by_pool).sentence().function() == "leak_by_pool");
}

TEST_CASE("a Rust program with an allocator of its own has the function that grows") {
  SKIP_UNLESS(may_sample_faults(), "perf events without root");
  Target program{{target("own_allocator")}, kUser};
  const double before = anonymous_mib_of(program);
  const Found found = capture_during(program, {""});
  CHECK(memory_finding(found).sentence().function() == "own_allocator::keep_session");
  const OpenedProfile resident = found.bundle.profile("resident");
  CHECK_NEAR(mib_under(resident, "own_allocator::keep_session"), anonymous_mib_of(program) - before,
             7);
}

TEST_CASE("a server with jemalloc built in has the function that grows") {
  const std::string valkey = newer("valkey-server");
  SKIP_UNLESS(may_sample_faults() && !valkey.empty(),
              "perf events, and conda-forge's valkey-server");
  const Child server{{valkey, "--port", "0", "--unixsocket", "v.sock", "--save", ""}};
  wait_until("the server", [] { return static_cast<bool>(connect_to("v.sock")); });
  const double before = anonymous_mib_of(server);
  OpenCapture open{server, {}};
  shell(newer("valkey-benchmark") + " -s v.sock -t set -r 100000000 -n 150000 -d 1000 -P 8 -q");
  const Found found{open.end()};
  const double growth = anonymous_mib_of(server) - before;
  const OpenedProfile resident = found.bundle.profile("resident");
  CHECK_NEAR(resident.total() / kMib - mib_under(resident, "[unsampled]"), growth, 0.15 * growth);
  CHECK(mib_under(resident, memory_finding(found).sentence().function()) > growth / 2);
}

TEST_CASE("under run it covers the command's life, as it stood at the end") {
  SKIP_UNLESS(may_sample_faults(), "perf events without root");
  Target command{{profpack(), "run", "-o", "b.tar.gz", "--", target("toucher")}, kUser};
  for (const char* line : {"pool 40", "slowly 8", "churn 100"}) command.command(line);
  CHECK(command.finish().status == 0);
  const OpenedProfile resident = OpenedBundle::from_file("b.tar.gz").profile("resident");
  CHECK_NEAR(mib_under(resident, "leak_by_pool"), 48, 4.8);
}

TEST_CASE("a history has all that was touched since it began, also once the process is killed") {
  SKIP_UNLESS(may_sample_faults(), "perf events without root");
  Target program{{target("toucher")}};
  Watcher agent{{program.id(), "--history", "2s"}};
  wait_until("the history", [] { return get("/debug/pprof/recent").status == 200; });
  program.command("malloc 100");
  program.command("slowly 40");
  const OpenedProfile so_far{get("/debug/pprof/resident").body};
  CHECK_NEAR(mib_under(so_far, "leak_by_heap"), 100, 10);
  program.command("slowly 24");
  program.send("die 0\n");
  const Found found{await_bundle(agent)};
  INFO(found.bundle.files.at("summary.txt"));
  CHECK(found.bundle["resident"].covers == "since_watch");
  CHECK_NEAR(mib_under(found.bundle.profile("resident"), "leak_by_pool"), 64, 6.4);
  // Its start-up touched more, and is over.
  CHECK(found.only("resident_growth").sentence().function() == "leak_by_pool");
}

TEST_CASE("without perf events it is unavailable, which --strict minds only if it was named") {
  const Confinement host = host_with("timer");
  const Target program{with_probe({target("toucher")}), host};
  const Arguments strict{profpack(), "capture",  program.id(), "--cpu",
                         "50ms",     "--strict", "-o",         "-"};
  const Result result = run(strict, host);
  CHECK(result.status == 0);
  CHECK_CONTAINS(OpenedBundle{result.out}["resident"].reason, "perf events");
  CHECK(run(strict + Arguments{"--only", "cpu,resident"}, host).status != 0);
}

TEST_SUITE_END();

}  // namespace profpack::test
