#include "agent/formats/json.h"
#include "fixtures.h"
#include "proto/manifest.pb.h"

namespace profpack::test::analysis {
namespace {

manifest::Manifest manifest_of(const OpenedBundle& bundle) {
  manifest::Manifest manifest;
  parse_json(bundle.files.at("manifest.json"), manifest);
  return manifest;
}

OpenedBundle merged(const Arguments& inputs) {
  return OpenedBundle{output_of(Arguments{"merge", "-o", "-"} + inputs)};
}

// Every line of every function, to the byte.
std::string pprof_table(const std::string& arguments) {
  return shell("go tool pprof -top -lines -nodefraction=0 -unit=B -symbolize=none " + arguments +
               " | sed -n '/^Showing/,$p'");
}

}  // namespace

TEST_SUITE_BEGIN("merge");

TEST_CASE("a merge of processes and builds has the totals that go tool pprof adds up") {
  const std::vector<std::string> builds{"shop", "shop", "shop-next"};
  for (std::size_t index = 0; index < builds.size(); ++index) {
    Target shop{with_probe({target(builds[index])}, {"--heap-rate", "1"})};
    for (std::size_t order = 0; order <= index; ++order) shop.command("leak");
    capture_to(std::to_string(index) + ".tar", shop,
               {"--cpu", "0", "--tag", "env=test", "--tag", "n=" + std::to_string(index)});
  }
  CHECK(output_of({"merge", "0.tar", "1.tar", "2.tar", "-o", "all.tar", "--strict"}) ==
        "all.tar\n");
  const OpenedBundle all = OpenedBundle::from_file("all.tar");
  CHECK(all.profile("heap").under("forget_order").total() == 6 * 1'000'003);
  CHECK(all.profile("goroutine").total() == 3);
  CHECK(all.profile("heap").mappings.at(0) == target("shop"));
  CHECK(all.tags == std::map<std::string, std::string>{{"env", "test"}});
  CHECK(all.pids.size() == 3);
  CHECK(!contains(all.notes, "several inputs"));
  const manifest::Manifest manifest = manifest_of(all);
  REQUIRE(manifest.sources_size() == 3);
  CHECK(manifest.sources(2).tags().at("n") == "2");
  CHECK(all.profile("heap").where("host", manifest.host()).total() == all.profile("heap").total());

  shell("for n in 0 1 2 all; do mkdir $n; tar xf $n.tar -C $n; done");
  const std::string table = pprof_table("all/profiles/allocs.pb.gz");
  CHECK_CONTAINS(table, "6000018B");
  CHECK(table == pprof_table("[012]/profiles/allocs.pb.gz"));

  const OpenedBundle again = merged({"all.tar", "0.tar"});
  CHECK(again.profile("heap").under("forget_order").total() == 7 * 1'000'003);
  CHECK(manifest_of(again).sources_size() == 4);
  CHECK_CONTAINS(again.notes, "heap: a process is in several inputs");
}

TEST_CASE("merge keeps alarms with their host, and skips and names what is damaged") {
  Target shop{{target("shop")}};
  shop.command("deadlock");
  await_all_asleep(shop);
  capture_to("stuck.tar", shop);
  const Target probed{with_probe({target("shop")})};
  capture_to("well.tar", probed);
  cut_short("well.tar", "profiles/heap.pb.gz", "cut.tar");
  const Arguments inputs{fs::absolute("cut.tar"), "stuck.tar", fs::absolute("absent.tar"),
                         "well.tar"};

  const Result result = command(Arguments{"merge", "-o", "-"} + inputs);
  CHECK(result.status == 0);
  CHECK_CONTAINS(result.err, "cut.tar: it is damaged");
  const OpenedBundle all{result.out};
  CHECK(all.profile("goroutine").total() == 3 + 1);
  CHECK(all["heap"].status == "partial");
  CHECK_CONTAINS(all["heap"].reason, "missing from 1 of 2 inputs");
  CHECK(!contains(all.files.at("manifest.json"), fs::current_path()));
  const manifest::Manifest manifest = manifest_of(all);
  CHECK(manifest.sources().at(0).name() == "cut.tar");
  CHECK(manifest.sources().at(0).has_skipped());
  CHECK(manifest.findings().at(0).kind() == "deadlock");
  CHECK(manifest.findings().at(0).host() == manifest.sources().at(1).host());

  CHECK(command(Arguments{"merge", "-o", "-", "--strict"} + inputs).status == 3);
  CHECK(command({"merge", "cut.tar", "-o", "none.tar"}).status == 1);
  CHECK(!fs::exists("none.tar"));
  CHECK(command({"merge", "stuck.tar", "-o", "well.tar"}).status == 1);
  CHECK(merged({"stuck.tar"}).files.contains("threads.txt"));
}

TEST_CASE("merge never mixes units, sample types or events unsaid") {
  write_profile("a.pb", cpu_shape(), {{{"f"}, {3, 30'000'000}}});
  ProfileShape other = cpu_shape();

  SUBCASE("another unit, order and rate") {
    other.sample_types = {{"cpu", "milliseconds"}, {"samples", "count"}};
    other.period_type.unit = "milliseconds";
    other.period = 1;
    write_profile("b.pb", other, {{{"f"}, {7, 7}}});
    for (const Arguments& order : {Arguments{"a.pb", "b.pb"}, Arguments{"b.pb", "a.pb"}}) {
      const OpenedBundle all = merged(order);
      CHECK(all.profile("cpu").total("cpu") == 37'000'000);
      CHECK(all.profile("cpu").total("samples") == 10);
      CHECK(all.profile("cpu").period == 10'000'000);
      CHECK(all.profile("cpu").duration_ns == 20'000'000'000);
      CHECK_CONTAINS(all.notes, "different rates");
    }
  }
  SUBCASE("fewer columns") {
    other.sample_types = {{"cpu", "nanoseconds"}};
    write_profile("b.pb", other, {{{"g"}, {5}}});
    const OpenedBundle all = merged({"a.pb", "b.pb", "a.pb"});
    CHECK(all.profile("cpu").types == std::vector<std::string>{"cpu/nanoseconds"});
    CHECK(all.profile("cpu").total() == 60'000'005);
    CHECK_CONTAINS(all.notes, "not every input has samples");
  }
  SUBCASE("what cannot be added") {
    const bool overflows = each_of({"another event", "an overflow"}) == "an overflow";
    if (!overflows) other.period_type = {"cycles", "count"};
    write_profile("b.pb", other, {{{"f"}, {1, overflows ? INT64_MAX : 1}}});
    const Result result = command({"merge", "a.pb", "b.pb", "a.pb", "-o", "-", "--strict"});
    CHECK(result.status == 3);
    CHECK_CONTAINS(result.err, "left out of 1 of 3 inputs: in b.pb");
    const OpenedBundle all{result.out};
    CHECK(all["cpu"].status == "partial");
    CHECK(all.profile("cpu").total("samples") == 6);
  }
}

TEST_SUITE_END();

}  // namespace profpack::test::analysis
