#include "agent/report/summary.h"

#include <algorithm>
#include <sstream>

#include "agent/report/pack.h"
#include "made_up.h"
#include "testing.h"

namespace profpack::test {

TEST_SUITE_BEGIN("summary");

TEST_CASE("the summary tells the findings, the process, the profiles and the gaps, in that order") {
  CHECK(summary_text(shop()) ==
        R"(shop: pid 10 and 1 other process on db1, 2026-01-02 03:04:05 to 03:04:15 UTC

CRITICAL     pid 10: deadlock: 2 threads
             - 11 waits for 12
               lock < pay (pay.cc:7)
info         most time goes to parse

Process      /opt/shop, 3 threads, 12 descriptors, 4.00 MiB resident
Arguments    shop --port=80
With         mailer
Memory       4.00 MiB resident: live heap 3.00 MiB (sampled), unexplained 1.00 MiB (slack?)
Host         Debian 12, Linux 6.1, 8 CPUs: Xeon
Cause        trigger: rss>2GiB
Tags         ticket=4711
Stops        3 by ptrace, the longest for 250us

cpu          1.00s, from perf
   50.0%     500ms  copy
   40.0%     400ms  parse
   10.0%     100ms  serve
heap         3.00 MiB inuse_space, since the process started
   66.7%  2.00 MiB  std::vector::grow < remember < serve
   33.3%  1.00 MiB  load < main
mutex        nothing recorded

Missing      block, allocs (unavailable): no probe; preload it
Note         a debug file was refused
)");
}

TEST_CASE("only a bundle that was checked, of a process that lived, is said to have no alarm") {
  CHECK_CONTAINS(summary_text(contents_with(R"({"system": {"cpus": 1}})")), "No alarm");
  CHECK(
      summary_text({}) ==
      "Profiles\n\nFindings     These profiles were not checked for faults, such as a deadlock.\n");
  CHECK_CONTAINS(summary_text(contents_with(R"({"findings": [{"severity": "info"}]})")),
                 "not checked");

  const std::string killed = summary_text(contents_with(R"({"system": {"cpus": 1}, "death":
      {"signal": "SIGKILL", "oom_killed": true, "memory_limit_bytes": 1048576}})"));
  CHECK_CONTAINS(killed,
                 "\nCRITICAL     The process was killed by SIGKILL, and its cgroup counted an OOM");
  CHECK_CONTAINS(killed, "limit 1.00 MiB");
  CHECK(!contains(killed, "No alarm"));
}

TEST_CASE("a stack of evidence starts where the program called the runtime") {
  CHECK_CONTAINS(
      summary_text(contents_with(kDeepDeadlock)),
      "\n               std::lock_guard<>::lock_guard < transfer (bank.cc:9) < start_thread\n");
}

TEST_CASE("a crowded summary still fits one screen, and counts what it leaves out") {
  Contents contents = shop();
  std::string words;
  for (int count = 0; count < 1000; ++count) words += "w\u00f6rd ";
  for (int count = 0; count < 100; ++count) {
    *contents.manifest.add_findings() = contents.manifest.findings(1);
    contents.manifest.add_notes(words);
  }
  const std::string summary = summary_text(contents);
  CHECK(std::ranges::count(summary, '\n') <= 50);
  CHECK_CONTAINS(summary, " more findings in manifest.json");
  CHECK_CONTAINS(summary, " more notes in manifest.json");
  std::istringstream lines{summary};
  for (std::string line; std::getline(lines, line);) {
    CHECK(std::ranges::count_if(line, [](char byte) { return (byte & 0xc0) != 0x80; }) <= 100);
  }
}

TEST_CASE("the only escape codes in a summary are its own colours") {
  const std::string code = "\x1b]0;owned\a\r\n";
  Contents contents = shop();
  manifest::Manifest& manifest = contents.manifest;
  manifest.set_host(code);
  manifest.mutable_processes(0)->set_name(code);
  manifest.mutable_findings(1)->set_text(code);
  manifest.mutable_findings(1)->mutable_evidence(0)->set_text(code);
  manifest.mutable_findings(1)->mutable_evidence(0)->add_stack(code);
  add_profile(contents, code, {{code, code}}, {{"\x1b[2J", {1}}});

  const std::string plain = summary_text(contents);
  CHECK(plain.find_first_of("\x1b\a\r") == std::string::npos);
  CHECK_CONTAINS(plain, R"(pid 10: \x1b]0;owned\x07\x0d\x0a)");

  std::string colored = summary_text(contents, Style::kColored);
  CHECK_CONTAINS(colored, "\x1b[1;31mCRITICAL");
  for (std::size_t at = 0; (at = colored.find("\x1b[")) != std::string::npos;) {
    colored.erase(at, colored.find('m', at) + 1 - at);
  }
  CHECK(colored == plain);
}

TEST_CASE("packing orders the entries, sums them, and replaces an earlier summary") {
  Contents contents = shop();
  contents.files.push_back({kSummaryPath, "stale"});
  const Bundle bundle = pack(contents);
  std::string paths;
  for (const ArchiveEntry& entry : bundle.entries) {
    paths += entry.path + " ";
    if (entry.path.starts_with("profiles/") || entry.path == kManifestPath) continue;
    CHECK(bundle.manifest.checksums().at(entry.path) == sha256(entry.bytes));
  }
  CHECK(paths ==
        "profiles/cpu.pb.gz profiles/heap.pb.gz profiles/mutex.pb.gz summary.txt "
        "threads.txt report.html system/limits.txt manifest.json ");
  CHECK(bundle.entries.at(3).bytes == summary_text(shop()));
}

TEST_CASE("a profile that cannot be shown is still packed, and the summary says so") {
  Contents contents = shop();
  contents.profiles["cpu"].message = pprof::Profile{};
  const Bundle bundle = pack(contents);
  CHECK(bundle.entries.at(0).path == "profiles/cpu.pb.gz");
  CHECK_CONTAINS(bundle.entries.at(3).bytes, "cpu (not shown): the profile has no sample type");
  CHECK_CONTAINS(bundle.entries.at(3).bytes, "load < main");
}

TEST_SUITE_END();

}  // namespace profpack::test
