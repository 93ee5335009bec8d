#include "agent/formats/json.h"
#include "fixtures.h"
#include "proto/views.pb.h"

namespace profpack::test::analysis {
namespace {

using std::chrono::seconds;

views::Diff diff_of(const Arguments& arguments) {
  views::Diff diff;
  parse_json(output_of(Arguments{"diff", "--json"} + arguments), diff);
  REQUIRE(diff.profiles_size() > 0);
  return diff;
}

}  // namespace

TEST_SUITE_BEGIN("diff");

TEST_CASE("two bundles of one process, or of two builds, reveal a leak") {
  const bool is_restarted = each_of({"one process", "the next release"}) != "one process";
  Target first{with_probe({target("shop")}, {"--heap-rate", "1"})};
  Target next{with_probe({target("shop-next")}, {"--heap-rate", "1"})};
  capture_to("old.tar.gz", first);
  Target& leaker = is_restarted ? next : first;
  for (int order = 0; order < 3; ++order) leaker.command("leak");
  capture_to("new.tar.gz", leaker);

  const views::Diff diff = diff_of({"old.tar.gz", "new.tar.gz", "--profile", "heap"});
  CHECK(diff.same_process() == !is_restarted);
  const views::Diff::Profile& heap = diff.profiles(0);
  CHECK(heap.scale() == 1);
  REQUIRE(heap.grew_size() > 0);
  CHECK(heap.grew(0).name() == "forget_order");
  CHECK(heap.grew(0).flat().change() == 3'000'009);
  REQUIRE(heap.stack_size() > 1);
  CHECK(heap.stack(1) == "main");

  // The largest site is no leak, wherever it has moved to.
  const std::string text = output_of({"diff", "old.tar.gz", "new.tar.gz", "--top", "0"});
  CHECK_CONTAINS(text, "+2.86 MiB   +2.86 MiB    2.86 MiB  forget_order");
  CHECK(!contains(text, "Shelf"));
  const views::Diff reversed = diff_of({"new.tar.gz", "old.tar.gz", "--profile", "heap"});
  CHECK(reversed.profiles(0).shrank().at(0).flat().change() == -3'000'009);
}

TEST_CASE("diff scales CPU to equal time, in text and in the page") {
  write_profile(
      "old.pb", cpu_shape(seconds{10}),
      {{{"steady", "main"}, {100, 1'000'000'000}}, {{"fixed", "main"}, {50, 500'000'000}}});
  write_profile(
      "new.pb", cpu_shape(seconds{30}),
      {{{"steady", "main"}, {300, 3'000'000'000}}, {{"worse", "main"}, {20, 200'000'000}}});
  CHECK_CONTAINS(output_of({"diff", "old.pb", "new.pb"}),
                 "cpu (cpu): 4.50s -> 3.20s, -1.30s (-28.9%)\n"
                 "  note: the old values are scaled from a window of 10.0s to one of 30.0s\n"
                 "       flat  cumulative    flat now  function\n"
                 "     +200ms      +200ms       200ms  worse\n"
                 "     -1.50s      -1.50s          0s  fixed\n"
                 "  the stack that grew most, by 200ms: worse < main\n");
  CHECK_CONTAINS(output_of({"diff", "old.pb", "new.pb", "--html", "-"}), "-1.30s");
  CHECK_CONTAINS(output_of({"diff", "old.pb", "new.pb", "--cumulative"}),
                 "          0      -1.30s          0s  main\n");

  write_profile("timeless.pb", cpu_shape(seconds{0}), {{{"steady"}, {1, 10'000'000}}});
  CHECK_CONTAINS(output_of({"diff", "timeless.pb", "new.pb"}), "not scaled");
  CHECK_CONTAINS(output_of({"diff", "timeless.pb", "timeless.pb"}), "not scaled");
}

TEST_CASE("diff charges memory to the program's function, and not to the container that it uses") {
  const ProfileShape shape{.sample_types = {{"inuse_space", "bytes"}}};
  const std::vector<std::string> stack{"std::allocator::allocate", "std::vector::grow", "remember",
                                       "main"};
  write_profile("old.pb", shape, {{stack, {1024}}});
  write_profile("new.pb", shape, {{stack, {3072}}});
  const std::string text = output_of({"diff", "old.pb", "new.pb"});
  CHECK_CONTAINS(text, "  +2.00 KiB   +2.00 KiB    3.00 KiB  remember\n");
  CHECK_CONTAINS(text, "the stack that grew most, by 2.00 KiB: remember < main\n");
}

TEST_CASE("diff converts units, and refuses profiles that measure different things") {
  const auto shape = [](const std::string& type, const std::string& unit) {
    return ProfileShape{.sample_types = {{type, unit}}};
  };
  write_profile("monday.pb", shape("wait", "milliseconds"), {{{"f"}, {2}}});
  write_profile("tuesday.pb", shape("wait", "microseconds"), {{{"f"}, {2500}}});
  write_profile("other.pb", shape("wait", "bytes"), {{{"f"}, {2}}});
  const views::Diff diff = diff_of({"monday.pb", "tuesday.pb"});
  CHECK(diff.profiles(0).unit() == "microseconds");
  CHECK(diff.profiles(0).total().change() == 500);

  const Result refused = command({"diff", "monday.pb", "other.pb"});
  CHECK(refused.status == 1);
  CHECK_CONTAINS(refused.err, "wait/bytes");
}

TEST_CASE("diff tells of new alarms, of what it could not compare, and of damage") {
  Target shop{with_probe({target("shop")})};
  capture_to("old.tar", shop, {"--cpu", "0", "--skip", "heap"});
  shop.command("deadlock");
  await_all_asleep(shop);
  capture_to("new.tar", shop);
  const std::string text = output_of({"diff", "old.tar", "new.tar"});
  CHECK_CONTAINS(text, "new alarm: deadlock");
  CHECK_CONTAINS(text, "heap is not compared, because the old one lacks it");

  cut_short("new.tar", "profiles/block.pb.gz", "cut.tar");
  const Result cut = command({"diff", "old.tar", "cut.tar"});
  CHECK(cut.status == 3);
  CHECK_CONTAINS(cut.err, "cut.tar is damaged");
  CHECK_CONTAINS(cut.out, "goroutine (goroutine): 1 -> 3, +2");
}

TEST_SUITE_END();

}  // namespace profpack::test::analysis
