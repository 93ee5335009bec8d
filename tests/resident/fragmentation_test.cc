// The target fills some memory with blocks, and frees seven in eight.
#include <regex>

#include "../findings/found.h"

namespace profpack::test {
namespace {

double free_mib_in(const manifest::Finding& finding) {
  std::smatch match;
  REQUIRE(std::regex_search(finding.text(), match, std::regex{R"(holds ([\d.]+) MiB)"}));
  return std::stod(match[1]);
}

}  // namespace

TEST_SUITE_BEGIN("resident");

TEST_CASE("glibc's free chunks are counted from outside, in any arena") {
  const std::string variant =
      each_of({"toucher fragment", "toucher-static fragment", "toucher fragment-thread"});
  Target program{{target(variant.substr(0, variant.find(' ')))}};
  program.command("malloc 40");
  CHECK(!Found{capture(program)}.has("fragmentation"));
  program.command(variant.substr(variant.find(' ') + 1) + " 80");
  const manifest::Finding finding = Found{capture(program)}.only("fragmentation");
  CHECK_NEAR(free_mib_in(finding), 70, 2);
  CHECK_CONTAINS(finding.text(), "malloc_trim");
}

TEST_CASE(
    "another allocator's slack is what it holds beside the live heap, not the program's pool") {
  const std::string allocator = each_of({"libjemalloc.so.2", "libtcmalloc_minimal.so.4"});
  Target program{Arguments{"env", "LD_PRELOAD=" + allocator} +
                 with_probe({target("toucher")}, {"--heap-rate", "16KiB"})};
  program.command("pool 60");
  program.command("malloc 20");
  CHECK(!Found{capture(program)}.has("fragmentation"));
  program.command("fragment 80");
  const manifest::Finding finding = Found{capture(program)}.only("fragmentation");
  CHECK_NEAR(free_mib_in(finding), 70, 10);
  CHECK_CONTAINS(finding.text(),
                 contains(allocator, "jemalloc") ? "MALLOC_CONF" : "TCMALLOC_RELEASE_RATE");
}

TEST_SUITE_END();

}  // namespace profpack::test
