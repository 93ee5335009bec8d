// Reading folders and prefixes.
#include <fmt/format.h>

#include <random>

#include "agent/bundle/reader.h"
#include "agent/report/pack.h"
#include "fixtures.h"
#include "repeats.h"
#include "tests/analysis/fixtures.h"
#include "tests/schedule/unattended.h"

namespace profpack::test::fleet {
namespace {

using analysis::capture_to;
using analysis::command;
using analysis::output_of;
using analysis::Row;

constexpr double kOrderBytes = 1'000'003;  // that shop leaks
constexpr std::int64_t kPeriod = 10'000'000;

// Ten seconds of CPU samples, by function.
std::string bundle_of(const std::string& host, const std::map<std::string, std::int64_t>& samples,
                      const std::string& start = "2026-01-02T03:00:00Z",
                      const std::string& zone = "a") {
  std::vector<Row> rows;
  rows.reserve(samples.size());
  for (const auto& [name, count] : samples)
    rows.push_back({{name, "main"}, {count, count * kPeriod}});
  analysis::write_profile("cpu.pb", analysis::cpu_shape(), rows);
  Contents contents = read_contents("cpu.pb").contents;
  contents.manifest.set_host(host);
  contents.manifest.set_start(start);
  contents.manifest.set_end(start);
  (*contents.manifest.mutable_tags())["zone"] = zone;
  return write_archive(pack(std::move(contents)).entries, Compression::kGzip);
}

WrittenBundle merged(const Arguments& arguments) {
  output_of(Arguments{"merge", "-o", "merged.tar", "--force"} + arguments);
  return WrittenBundle{"merged.tar"};
}

std::map<std::string, std::string> odd_hosts(const WrittenBundle& bundle) {
  std::map<std::string, std::string> found;
  for (const manifest::Finding& finding : bundle.manifest.findings()) {
    if (finding.kind() == "odd_host") found[finding.host()] = finding.text();
  }
  return found;
}

double orders(const OpenedBundle& bundle, const std::string& profile) {
  return bundle.profile(profile).under("forget_order").total() / kOrderBytes;
}

}  // namespace

TEST_SUITE_BEGIN("fleet");

TEST_CASE("the hosts that stand out are named with their functions, and chance names none") {
  fs::create_directories("all/odd");
  std::mt19937 random;
  const auto about = [&](double mean) {
    return std::poisson_distribution<std::int64_t>{mean}(random);
  };
  const auto usual = [&] {
    return std::map<std::string, std::int64_t>{
        {"parse", about(200)}, {"reply", about(100)}, {"log", about(3)}};
  };
  for (int number = 0; number < 30; ++number) {
    // Some hosts have more bundles, which is not more load.
    const std::string host = "web-" + std::to_string(number % 20);
    write_file("all/" + std::to_string(number) + ".tar.gz", bundle_of(host, usual()));
  }
  CHECK(odd_hosts(merged({"all"})).empty());

  auto compressing = usual();
  compressing["deflate"] = 250;
  write_file("all/odd/1.tar.gz", bundle_of("<busy>", compressing));
  write_file("all/odd/2.tar.gz", bundle_of("idle", {{"log", 2}}));
  const WrittenBundle all = merged({"all"});
  const auto odd = odd_hosts(all);
  REQUIRE(odd.size() == 2);
  CHECK_CONTAINS(odd.at("<busy>"), "above all in deflate");
  CHECK_CONTAINS(odd.at("idle"), "0.00 cores, where 0.3");
  CHECK(all.profile("cpu").where("host", "<busy>").under("deflate").total() == 250 * kPeriod);
  CHECK_CONTAINS(all.files.at("summary.txt"), "<busy>: stands out from 22 hosts in CPU");
  CHECK_CONTAINS(all.files.at("report.html"), "&lt;busy&gt;: stands out");
  CHECK_CONTAINS(output_of({"show", "all"}), "deflate: 0.25 cores");
  fs::rename("merged.tar", "earlier.tar");
  write_file("one-more.tar.gz", bundle_of("web-20", usual()));
  CHECK(odd_hosts(merged({"earlier.tar", "one-more.tar.gz"})).size() == 2);
}

TEST_CASE("times and tags select, and what is damaged, a copy or a merge is left out and counted") {
  fs::create_directory("all");
  write_file("all/1.tar.gz", bundle_of("h", {{"work", 1}}, "2026-01-01T23:59:59Z"));
  write_file("all/2.tar.gz", bundle_of("h", {{"work", 20}}, "2026-01-02T00:00:00Z"));
  write_file("all/3.tar.gz", bundle_of("h", {{"work", 300}}, "2026-01-02T12:00:00Z", "b"));
  write_file("all/notes.txt", "not a bundle");
  const auto samples = [](const Arguments& options) {
    return merged(Arguments{"all"} + options).profile("cpu").total("samples");
  };
  CHECK(samples({"--strict"}) == 321);
  fs::rename("merged.tar", "all/merged.tar");
  fs::copy_file("all/2.tar.gz", "all/2 (copy).tar.gz");
  CHECK(samples({"--since", "2026-01-02"}) == 320);
  CHECK(samples({"--until", "2026-01-02T13:00+01:00"}) == 21);
  CHECK(samples({"--since", "2026-01-02", "--tag", "zone=a"}) == 20);
  CHECK_CONTAINS(merged({"all"}).notes, "a copy or an earlier merge: 2 files");
  CHECK(command({"merge", "all", "--tag", "zone=c", "-o", "-"}).status == 1);
  CHECK(command({"merge", "all", "--since", "01/02/2026", "-o", "-"}).status == 2);
  CHECK_CONTAINS(output_of({"diff", "all", "all", "--old-tag", "zone=a", "--tag", "zone=b"}),
                 "work");

  write_file("all/4.tar.gz", contents_of("all/3.tar.gz").substr(0, 500));
  CHECK(samples({}) == 321);
  CHECK_CONTAINS(merged({"all"}).notes, "1 of 4 inputs could not be read");
  const Result strict = command({"merge", "all", "--strict", "-o", "-"});
  CHECK(strict.status == 3);
  CHECK_CONTAINS(strict.err, "skipped all/4.tar.gz");
}

TEST_CASE("successive bundles of one process are not added up as if they were independent") {
  fs::create_directory("all");
  Target shop{with_probe({target("shop")}, {"--heap-rate", "1"})};
  // Their names say nothing of their order.
  for (const char* name : {"all/b.tar", "all/c.tar", "all/a.tar"}) {
    shop.command("leak");
    capture_to(name, shop);
    shop.command("leak");
  }
  const WrittenBundle last = merged({"all"});
  CHECK(orders(last, "allocs") == 5);
  CHECK(orders(last, "heap") == 5);
  CHECK(last.profile("goroutine").total() == 1);
  CHECK_CONTAINS(last.notes, "every other profile is the last bundle's");
  CHECK(orders(merged({"all", "--repeats", "sum"}), "allocs") == 1 + 3 + 5);

  const WrittenBundle span = merged({"all", "--repeats", "span"});
  CHECK(orders(span, "allocs") == 5 - 1);
  CHECK(orders(span, "heap") == 5);
  CHECK(span["allocs"].covers == "between_bundles");
  // All of this process's life lies in the range.
  CHECK(orders(merged({"all", "--since", "1h"}), "allocs") == 5);

  for (const char* name : {"all/a.tar", "all/b.tar", "all/c.tar"}) {
    Contents contents = read_contents(name).contents;
    contents.manifest.mutable_processes(0)->set_started("2026-01-01T00:00:00Z");
    write_file(name, write_archive(pack(std::move(contents)).entries, Compression::kNone));
  }
  CHECK(orders(merged({"all", "--since", "1h"}), "allocs") == 5 - 1);
}

TEST_CASE("fleets of different sizes are compared in proportion, and a merge says what it mixes") {
  fs::create_directory("all");
  Target shop{with_probe({target("shop")}, {"--heap-rate", "1"})};
  shop.command("leak");
  capture_to("one.tar", shop);
  const auto copy_as = [](const std::string& host, const std::string& name, int year) {
    Contents contents = read_contents("one.tar").contents;
    const std::string time = std::to_string(year) + "-01-01T00:00:00Z";
    contents.manifest.set_host(host);
    contents.manifest.set_end(time);
    contents.manifest.mutable_processes(0)->set_name(name);
    contents.manifest.mutable_processes(0)->set_started(time);
    const std::string path = fmt::format("all/{}{}{}.tar", host, name, year);
    write_file(path, write_archive(pack(std::move(contents)).entries, Compression::kNone));
    return path;
  };
  const Arguments three{copy_as("a", "shop", 2020), copy_as("a", "shop", 2021),
                        copy_as("b", "till", 2020)};
  const std::string notes = merged(three + Arguments{"--since", "1h"}).notes;
  CHECK_CONTAINS(notes, "2 different programs: shop, till");
  CHECK_CONTAINS(notes, "include 1 process that a namesake");
  CHECK_CONTAINS(notes, "for 3 processes in one bundle only");

  const std::string changes = output_of({"diff", "one.tar", "merged.tar", "--profile", "heap"});
  CHECK_CONTAINS(changes, "scaled from a sum of 1 bundle to one of 3");
  CHECK_CONTAINS(changes, "unchanged");
}

TEST_CASE("a process's last bundle, after its death, takes the place of its earlier ones") {
  Target shop{with_probe({target("shop")}, {"--heap-rate", "1"})};
  Watcher agent{{shop.id(), "--on-signal", "USR2", "--cpu", "0"}};
  shop.command("leak");
  agent.signal(SIGUSR2);
  await_bundle(agent);
  shop.command("leak");
  shop.signal(SIGKILL);
  await_bundle(agent);
  CHECK(orders(merged({"kept"}), "allocs") == 2);
}

TEST_CASE("a prefix of more than a page of objects is read whole, and its namesake is not") {
  constexpr int kObjects = 1003;
  const Store store;
  fs::create_directories("objects/bucket/prod/web");
  fs::create_directories("objects/bucket/production");
  write_file("objects/bucket/production/other.tar.gz", bundle_of("other", {{"work", 1}}));
  // Those outside the range are told by their keys, and never fetched.
  for (int number = 1; number <= kObjects; ++number) {
    const bool is_wanted = is_long_form() || number % 50 == 0 || number > 998;
    const std::string host = "h" + std::to_string(10'000 + number);
    write_file("objects/bucket/prod/web/" + host +
                   (is_wanted ? "-20260102T030000Z-" : "-20250102T030000Z-") + "1.tar.gz",
               is_wanted ? bundle_of(host, {{"work", number}}) : "not a bundle");
  }
  const Result result = run(store.client(
      {"merge", "s3://bucket/prod", "--since", "2026-01-01", "--strict", "-o", "all.tar"}));
  REQUIRE_MESSAGE(result.status == 0, result.err);
  const WrittenBundle all{"all.tar"};
  CHECK(all.manifest.sources_size() == repeats(19 + 5, kObjects));
  CHECK(all.profile("cpu").total("samples") ==
        repeats(50 * 190 + 5005, kObjects * (kObjects + 1) / 2));
}

TEST_SUITE_END();

}  // namespace profpack::test::fleet
