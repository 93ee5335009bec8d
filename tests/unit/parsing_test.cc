#include <doctest/doctest.h>
#include <sys/sysmacros.h>

#include <fstream>

#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"
#include "collectors/base/units.h"
#include "collectors/linux/proc_text.h"
#include "collectors/symbols/kernel_symbols.h"
#include "collectors/symbols/perf_map.h"

namespace profpack::test {

TEST_SUITE_BEGIN("parsing");

TEST_CASE("durations are Go's, and a bare number is seconds") {
  const auto parse = [](const char* text) { return parse_duration(text, "--cpu", 24h); };
  CHECK(parse("1m30s") == 90s);
  CHECK(parse("1.5h") == 90min);
  CHECK(parse("10µs") == 10us);
  CHECK(parse(".5") == 500ms);
  CHECK(parse(" 10 ") == 10s);
  CHECK(parse("0") == 0s);
  CHECK(parse("1d") == 24h);
  for (const char* bad :
       {"", "s", "soon", "1y", "1m30", "1..2s", "-1s", "1e3", "25h", "99999999999h"}) {
    CAPTURE(bad);
    CHECK_THROWS_AS(parse(bad), BadInput);
  }
  CHECK(!parse_go_duration("10"));
  CHECK(!parse_go_duration("1d"));
  CHECK(parse_go_duration("-2s") == -2s);
}

TEST_CASE("stolen time is the eighth figure of the machine's first line") {
  CHECK(parse_stolen_time("cpu  1 2 3 4 5 6 7 250 9 10\ncpu0 1 2 3 4 5 6 7 125 9 10\n") == 2500ms);
  CHECK(parse_stolen_time("cpu  1 2 3 4\ncpu0 1 2 3 4\n") == 0ms);
}

TEST_CASE("sizes take the units that people type") {
  const auto parse = [](const char* text) { return parse_size(text, "--heap-rate", 1ULL << 40); };
  CHECK(parse("1") == 1);
  CHECK(parse("512KiB") == 524'288);
  CHECK(parse("512k") == 524'288);
  CHECK(parse("1.5 MB") == 1'500'000);
  CHECK(parse("2G") == 2ULL << 30);
  for (const char* bad : {"", "KiB", "-1", "0.1", "3 bananas", "2TiB"}) {
    CAPTURE(bad);
    CHECK_THROWS_AS(parse(bad), BadInput);
  }
  CHECK(exact_size(524'288) == "512KiB");
  CHECK(exact_size(1000) == "1000B");
  CHECK(about_size(1'234'567) == "1.18 MiB");
  CHECK(about_duration(12'345us) == "12.3ms");
}

TEST_CASE("text from a target becomes valid and harmless") {
  CHECK(printable("naïve 日本 🙂") == "naïve 日本 🙂");
  CHECK(printable("\x1b[2J\n") == R"(\x1b[2J\x0a)");
  CHECK(printable("\xc2\x9b \xc0\xaf \xed\xa0\x80 \xe6\x97") ==
        R"(\xc2\x9b \xc0\xaf \xed\xa0\x80 \xe6\x97)");
}

TEST_CASE("a name in stat cannot pass for other fields") {
  const TaskStat stat =
      parse_stat(
          "7 (a) Z 9 (b) S 1 7 7 0 -1 2097216 0 0 0 0 150 50 1 2 20 0 3 0 777 0 0 0 1 2 3 0\n")
          .value_or(TaskStat{});
  CHECK(stat.name == "a) Z 9 (b");
  CHECK(stat.state == 'S');
  CHECK(stat.parent == 1);
  CHECK(stat.is_kernel_thread);
  CHECK(stat.user_time == 1500ms);
  CHECK(stat.thread_count == 3);
  CHECK(!parse_stat("7 (a) S 1"));
}

TEST_CASE("maps keeps spaces in a path, and drops the mark of a deleted file") {
  const auto mappings = parse_maps(
      "1000-3000 r-xp 0000a000 fe:1f 42      /opt/my app (deleted)\n"
      "3000-4000 rw-p 00000000 00:00 0 \n");
  REQUIRE(mappings.size() == 2);
  CHECK(mappings[0].path == "/opt/my app");
  CHECK(mappings[0].end == 0x3000);
  CHECK(mappings[0].file_offset == 0xa000);
  CHECK(mappings[0].device == makedev(0xfe, 0x1f));
  CHECK(mappings[0].is_executable);
  CHECK(mappings[1].path == "");
}

TEST_CASE("a kernel address takes the name of the function that holds it, or none") {
  std::ofstream{"kallsyms"} << "0000000000001000 T _stext\n0000000000001100 t second.isra.0\n"
                               "0000000000900000 t in_module\t[module]\n0000000000001200 D data\n";
  const KernelSymbols kernel{"kallsyms"};
  CHECK(kernel.name(0x1100) == "second");
  CHECK(kernel.name(0x1150) == "second");
  CHECK(kernel.name(0x900010) == "in_module");
  for (const std::uint64_t nowhere : {0x10, 0x1210, 0xf00000}) CHECK(kernel.name(nowhere).empty());
}

TEST_CASE("an address that a JIT has reused is not given to the latest function alone") {
  const PerfMap map{
      "100 10 once\n200 10 twice\n200 10 twice\n"
      "300 40 wide\n310 10 inside\n310 10 inside\n330 20 across\n"};
  CHECK(map.name(0x100) == "once");
  CHECK(map.name(0x20f) == "twice");
  CHECK(map.name(0x310) == "inside [or earlier code]");
  CHECK(map.name(0x330) == "across [or earlier code]");
  for (const std::uint64_t nowhere : {0x110, 0x300, 0x320}) CHECK(map.name(nowhere).empty());
}

TEST_SUITE_END();

}  // namespace profpack::test
