// Profiles that jemalloc, perf and flame graph tools write.
#include <fstream>

#include "servers.h"

namespace profpack::test {
namespace {

std::string shown(const std::string& file, const std::string& options = "--folded") {
  return shell(profpack() + " show " + file + " " + options);
}

}  // namespace

TEST_SUITE_BEGIN("loose-profiles");

TEST_CASE("jemalloc's dumps have jeprof's totals, and take names, differences and sums") {
  const std::string program = target("toucher");
  shell(
      "printf 'malloc 32\\nfragment 16\\nfragment-thread 16\\n' | "
      "MALLOC_CONF=prof:true,prof_final:true,prof_prefix:je,lg_prof_interval:23 "
      "LD_PRELOAD=libjemalloc.so.2 " +
      program + "; cp $(ls je.*.i0.heap) early.heap; cp $(ls -v je.*.heap | tail -n 1) late.heap");
  const double theirs = std::stod(
      shell("jeprof --text --show_bytes " + program + " late.heap | sed -n 's/^Total: //p'"));
  const Contents contents = read_contents("late.heap").contents;
  CHECK(statuses(contents) == "heap:ok");
  CHECK_NEAR(entry_of(contents, "heap").total(), theirs, 100);
  shell(profpack() + " symbolize late.heap --debug-dir " +
        fs::path{program}.parent_path().string() + " -o named.tar.gz || true");
  CHECK_CONTAINS(shown("named.tar.gz"), ";leak_by_heap ");
  CHECK_CONTAINS(shell(profpack() + " diff early.heap late.heap"), "inuse_space");
  shell(profpack() + " merge early.heap late.heap -o both.tar.gz");
  CHECK(entry_of(read_contents("both.tar.gz").contents, "heap").total() > theirs);
  shell("head -c 150 late.heap >cut.heap");
  CHECK(statuses(read_contents("cut.heap").contents) == "heap:partial");
}

TEST_CASE("folded stacks read back as they were written, however the file was saved") {
  const std::string folded = "main;parse;operator new(unsigned long) 30\nmain;render [x] 12\n";
  std::ofstream{"a.folded"} << folded;
  std::ofstream{"b.txt"} << "\xef\xbb\xbf# a note\r\nmain;render [x]\t12 "
                            "\r\n\r\nmain;parse;operator new(unsigned long) 30";
  CHECK(shown("a.folded") == folded);
  CHECK(shown("b.txt") == folded);
  shell(profpack() + " merge a.folded b.txt -o both.tar.gz");
  CHECK_CONTAINS(shown("both.tar.gz"), "render [x] 24\n");
  std::ofstream{"c.folded"} << "main;parse 90\nmain;render [x] 12\n";
  CHECK_CONTAINS(shell(profpack() + " diff a.folded c.folded"), "parse");
  std::ofstream{"bad.folded"} << "main;parse 90\nmain;render twelve\nmain 1\n";
  CHECK_CONTAINS(run({profpack(), "show", "bad.folded"}).err, "line 2");
  for (const char* nonsense :
       {"port 6379\ntimeout 0\n", "a;b 5\na;c -3\n", "a;b 9223372036854775807\na;c 1\n"}) {
    std::ofstream{"bad.folded"} << nonsense;
    CHECK(run({profpack(), "show", "bad.folded"}).status != 0);
  }
}

TEST_CASE("perf script's text gives its stacks, times and threads") {
  std::ofstream{"perf.txt"} << R"(# ========
Web Content  812/815 [001]  91.000100:     250000 cpu-clock:ppp: 
	    1189 mix+0x19 (inlined)
	    1189 std::vector<int>::at (checked)+0x19 (/srv/app)
	   27249 [unknown] (/usr/lib/libc.so.6)

Web Content  812/815 [001]  91.000350:     250000 cpu-clock:ppp: 
	    1190 main+0x20 (/srv/app (deleted))

app 812 91.000400: 1 page-faults: 
	    1190 main+0x20 (/srv/app)

app   812    91.000600:     500000 cpu-clock:ppp:      55d0c0de1190 main+0x20 (/srv/app)
)";
  CHECK(shown("perf.txt") ==
        "libc.so.6+0x27249;std::vector<int>::at (checked);mix 250000\nmain 750000\n");
  CHECK_CONTAINS(shown("perf.txt", ""), "1 samples of other events");
}

TEST_SUITE_END();

}  // namespace profpack::test
