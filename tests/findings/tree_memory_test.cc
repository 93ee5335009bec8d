// A page that the processes of a tree share counts once.
#include "collectors/linux/process.h"
#include "found.h"
#include "proto/views.pb.h"
#include "tests/schedule/unattended.h"

namespace profpack::test {
namespace {

constexpr double kMebibyte = 1 << 20;

double sum_of_pss(const std::vector<int>& pids) {
  double bytes = 0;
  for (const int pid : pids) {
    const auto kib = number_after(Process::open(pid)->read("smaps_rollup"), "Pss:");
    bytes += 1024 * static_cast<double>(kib.value_or(0));
  }
  return bytes;
}

}  // namespace

TEST_SUITE_BEGIN("tree-memory");

TEST_CASE("a tree's memory is the sum of its proportional shares, split by what holds it") {
  // Of the larger tree, only a sample of the pages is read.
  const std::string tree = each_of({"3 workers", "9 workers", "3 of nobody's", "9 of nobody's"});
  const Confinement user{.as_ordinary_user = tree.ends_with("nobody's")};
  const int workers = std::stoi(tree);
  Target program{with_probe({target("heap_faults")}, {"--heap-rate", "32KiB"}), user};
  program.command("workers " + std::to_string(workers));
  const Found found{capture(program, {"--cpu", "0"}, user)};
  const manifest::Memory& memory = found.manifest.memory();
  CHECK(memory.processes() == workers + 1);
  // The libraries count whole, though other programs have a share in them.
  CHECK_NEAR(memory.resident_bytes(), sum_of_pss(found.bundle.pids), 8 * kMebibyte);
  CHECK_NEAR(found.mebibytes("shared"), 64, 1);
  CHECK_NEAR(found.mebibytes("live heap"), 64 + 8 * workers, 10);
  double sum = 0;
  for (const auto& part : memory.parts()) sum += part.bytes();
  CHECK(sum == memory.resident_bytes());
  CHECK_CONTAINS(found.bundle.files.at("summary.txt"),
                 " MiB resident in " + std::to_string(workers + 1) + " processes: ");
}

TEST_CASE("an rss trigger fires for a leak in a worker, and not for what the workers share") {
  Target program{{target("heap_faults")}};
  const bool is_forked_later = each_of({"forked before", "forked later"}) == "forked later";
  if (!is_forked_later) program.command("workers 3");
  Watcher agent{{program.id(), "--only", "threadcreate", "--cooldown", "1h", "--when", "rss>200MiB",
                 "--when", "threads>3"}};
  if (is_forked_later) program.command("workers 3");
  CHECK(await_bundle(agent).manifest.cause().text() == "threads>3 (at 4)");
  program.command("leak_in_worker");
  const std::string text = await_bundle(agent).manifest.cause().text();
  REQUIRE(text.starts_with("rss>200MiB (at "));
  CHECK(std::stod(text.substr(text.find("at ") + 3)) < 64 + 64 + 3 * 8 + 128 + 10);
}

TEST_CASE("diff's figures all cover the whole tree") {
  Target program{with_probe({target("heap_faults")}, {"--heap-rate", "32KiB"})};
  program.command("workers 3");
  REQUIRE(run({profpack(), "capture", program.id(), "--cpu", "0", "-o", "old.tar"}).status == 0);
  program.command("leak_in_worker");
  REQUIRE(run({profpack(), "capture", program.id(), "--cpu", "0", "-o", "new.tar"}).status == 0);
  const Arguments command{profpack(), "diff", "old.tar", "new.tar", "--profile", "heap"};
  views::Diff diff;
  parse_json(run(command + Arguments{"--json"}).out, diff);
  CHECK_NEAR(diff.resident_bytes().change(), 128 * kMebibyte, 6 * kMebibyte);
  CHECK_NEAR(diff.profiles(0).total().change(), 128 * kMebibyte, 11 * kMebibyte);
  CHECK(diff.threads().after() == 4);
  CHECK_CONTAINS(run(command).out, "processes: 4, unchanged; the figures below are of them all\n");
}

TEST_SUITE_END();

}  // namespace profpack::test
