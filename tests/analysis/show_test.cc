#include "agent/formats/json.h"
#include "fixtures.h"
#include "proto/manifest.pb.h"
#include "proto/views.pb.h"

namespace profpack::test::analysis {
namespace {

void write_known_cpu() {
  write_profile("cpu.pb", cpu_shape(),
                {{{"parse", "serve", "main"}, {60, 600'000'000}},
                 {{"walk", "walk", "serve", "main"}, {30, 300'000'000}},
                 {{"parse", "serve", "main"}, {10, 100'000'000}}});
}

void capture_shop() {
  const Target shop{with_probe({target("shop")}, {"--heap-rate", "1"})};
  capture_to("shop.tar", shop);
}

}  // namespace

TEST_SUITE_BEGIN("show");

TEST_CASE("show lists a profile's functions, and folds its stacks") {
  write_known_cpu();
  CHECK(output_of({"show", "cpu.pb", "--profile", "cpu", "--top", "2"}) ==
        "cpu (cpu): 1.00s in total\n"
        "       flat      %  cumulative      %  function\n"
        "      700ms  70.0%       700ms  70.0%  parse\n"
        "      300ms  30.0%       300ms  30.0%  walk\n"
        "and 2 more; --top 0 lists them all\n");
  CHECK_CONTAINS(output_of({"show", "cpu.pb", "--cumulative", "--top", "1"}), "1.00s 100.0%  ");
  CHECK(output_of({"show", "cpu.pb", "--folded", "--sample-type", "samples"}) ==
        "main;serve;parse 70\nmain;serve;walk;walk 30\n");
}

TEST_CASE("show --json is the manifest with the top functions, and loose profiles get findings") {
  write_known_cpu();
  const std::string json = output_of({"show", "cpu.pb", "--json"});
  manifest::Manifest manifest;
  views::Shown shown;
  parse_json(json, manifest);
  parse_json(json, shown);
  REQUIRE(manifest.findings_size() == 1);
  CHECK(manifest.findings(0).kind() == "hot_path");
  REQUIRE(shown.top_size() == 1);
  CHECK(shown.top(0).total() == 1e9);
  CHECK(shown.top(0).functions(0).name() == "parse");
  CHECK(shown.top(0).functions(0).flat() == 7e8);
  CHECK(shown.damage().empty());
}

TEST_CASE("a finding counts all the stacks of a function, with the runtime that it calls") {
  write_profile("cpu.pb", cpu_shape(),
                {{{"std::swap", "std::sort", "rank", "serve", "main"}, {35, 350'000'000}},
                 {{"std::sort", "rank", "serve", "start_thread"}, {25, 250'000'000}},
                 {{"parse", "serve", "main"}, {40, 400'000'000}}});
  CHECK_CONTAINS(output_of({"show", "cpu.pb"}),
                 "hottest path: 60.0% of the CPU time is spent by rank, under serve\n");

  write_profile("heap.pb", {.sample_types = {{"objects", "count"}, {"space", "bytes"}}},
                {{{"xmalloc", "remember", "main"}, {1, 3 << 20}},
                 {{"std::vector::grow", "remember", "work"}, {1, 2 << 20}},
                 {{"xmalloc", "load", "main"}, {1, 4 << 20}}});
  const std::string heap = output_of({"show", "heap.pb"});
  CHECK_CONTAINS(heap, "largest allocation site: remember holds 5.00 MiB of the 9.00 MiB");
  CHECK_CONTAINS(heap, "its heaviest stack has 3.00 MiB");
}

TEST_CASE("a stranger's names stay text in every form that show and diff print") {
  const std::string name = "a;b\n\x1b]0;owned\a\"\xc2\x9b\xff";
  write_profile("old.pb", cpu_shape(), {{{"main"}, {1, 10'000'000}}});
  write_profile("new\x1b[2J.pb", cpu_shape(), {{{name, "main"}, {90, 900'000'000}}});
  const Arguments show{"show", "new\x1b[2J.pb"};
  const Arguments diff{"diff", "old.pb", "new\x1b[2J.pb"};
  for (const Arguments& arguments :
       {show, show + Arguments{"--profile", "cpu"}, show + Arguments{"--json"}, diff,
        diff + Arguments{"--json"}}) {
    const std::string text = output_of(arguments);
    CHECK_CONTAINS(text, "owned");
    CHECK(text.find_first_of("\x1b\a\x9b\xff") == std::string::npos);
  }
  CHECK(output_of(show + Arguments{"--folded"}) ==
        "main;a:b\\x0a\\x1b]0:owned\\x07\"\\xc2\\x9b\\xff 900000000\n");
}

TEST_CASE("show has colour only on a terminal that wants it") {
  write_known_cpu();
  const auto on_terminal = [](const std::string& no_color) {
    return run({"env", "TERM=xterm", "NO_COLOR=" + no_color, profpack(), "show", "cpu.pb"},
               {.on_terminal = true})
        .out;
  };
  CHECK_CONTAINS(on_terminal(""), "\x1b[");
  CHECK(!contains(on_terminal("1"), "\x1b"));
  CHECK(!contains(output_of({"show", "cpu.pb"}), "\x1b"));
}

TEST_CASE("show draws from the profiles, and tells of an altered or truncated bundle") {
  capture_shop();
  CHECK(output_of({"show", "shop.tar"}) ==
        OpenedBundle::from_file("shop.tar").files["summary.txt"]);

  shell("mkdir out && tar xf shop.tar -C out && echo forged | tee out/summary.txt out/report.html");
  for (const Arguments& form : {Arguments{}, Arguments{"--html", "-"}}) {
    const Result altered = command(Arguments{"show", "out"} + form);
    CHECK(altered.status == 3);
    CHECK_CONTAINS(altered.err, "summary.txt: its checksum differs");
    CHECK_CONTAINS(altered.out, "shop::Shelf");
    CHECK(!contains(altered.out, "forged"));
  }

  cut_short("shop.tar", "profiles/allocs.pb.gz", "cut.tar");
  const Result cut = command({"show", "cut.tar", "--profile", "heap", "--folded"});
  CHECK(cut.status == 3);
  CHECK_CONTAINS(cut.err, "cut.tar is damaged");
  CHECK_CONTAINS(cut.out, ";open_shop;shop::Shelf<int>::stock;");
}

TEST_CASE("show --html overwrites a file only when forced") {
  write_known_cpu();
  shell("echo mine > page.html");
  CHECK(command({"show", "cpu.pb", "--html", "page.html"}).status == 1);
  CHECK(shell("cat page.html") == "mine\n");
  CHECK(output_of({"show", "cpu.pb", "--html", "page.html", "--force"}) == "page.html\n");
  CHECK_CONTAINS(shell("cat page.html"), "parse");
}

TEST_CASE("show names the cause and the cure of a request that it cannot answer") {
  const Target plain{{target("shop")}};
  capture_to("shop.tar", plain);
  const auto check = [](const Arguments& arguments, int status, const std::string& message) {
    const Result result = command(Arguments{"show"} + arguments);
    CHECK(result.status == status);
    CHECK(result.out == "");
    CHECK_CONTAINS(result.err, message);
  };
  check({}, 2, "give a BUNDLE");
  check({"absent.tar"}, 1, "cannot read absent.tar");
  check({"shop.tar", "--profile", "heap"}, 1, "probe");
  check({"shop.tar", "--profile", "hep"}, 2, "choose from: goroutine");
  check({"shop.tar", "--profile", "thread", "--sample-type", "x"}, 2, "choose from: goroutine");
  check({"shop.tar", "--json", "--folded"}, 2, "excludes");
  check({"shop.tar", "--top", "many"}, 2, "not a whole number");
  CHECK(run({"sh", "-c", profpack() + " show shop.tar > /dev/full"}).status == 1);
}

TEST_SUITE_END();

}  // namespace profpack::test::analysis
