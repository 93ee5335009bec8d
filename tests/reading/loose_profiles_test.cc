#include <fmt/format.h>

#include "agent/formats/gzip.h"
#include "agent/formats/profile_totals.h"
#include "servers.h"

namespace profpack::test {
namespace {

Contents read_whole(const std::string& path) {
  Reading reading = read_contents(path);
  CHECK_MESSAGE(reading.damage.empty(), fmt::format("{}", fmt::join(reading.damage, "; ")));
  return std::move(reading.contents);
}

// Valid, with ids that are neither small nor in order.
pprof::Profile small_profile() {
  pprof::Profile profile;
  for (const char* text : {"", "widgets", "count", "make", "/bin/app"})
    profile.add_string_table(text);
  profile.add_sample_type()->set_type(1);
  profile.mutable_sample_type(0)->set_unit(2);
  profile.add_function()->set_id(70);
  profile.mutable_function(0)->set_name(3);
  pprof::Mapping& mapping = *profile.add_mapping();
  mapping.set_id(5);
  mapping.set_memory_start(0x1000);
  mapping.set_file_offset(0x200);
  mapping.set_filename(4);
  pprof::Sample& sample = *profile.add_sample();
  sample.add_value(-3);
  for (const std::uint64_t id : {900, 8, 7}) {
    pprof::Location& location = *profile.add_location();
    location.set_id(id);
    location.set_address(0x1000 + id);
    location.set_mapping_id(id == 8 ? 5 : 99);
    sample.add_location_id(id);
  }
  profile.mutable_location(0)->add_line()->set_function_id(70);
  return profile;
}

}  // namespace

TEST_SUITE_BEGIN("loose-profiles");

TEST_CASE("Go's profiles have pprof's totals, as binary and as text") {
  const ProfilingServer server = go_server();
  for (const std::string name : {"goroutine", "block", "mutex", "heap", "allocs", "threadcreate"}) {
    for (const std::string debug : {"0", "1"}) {
      const std::string file = fmt::format("monday-{}.{}", name, debug);
      download(fmt::format("{}/debug/pprof/{}?debug={}", server.url(), name, debug), file);
      const Contents contents = read_whole(file);
      REQUIRE(statuses(contents) == name + ":ok");
      if (name == "threadcreate" && debug == "1") {
        // pprof refuses its empty stacks.
        CHECK(shell("head -n 1 " + file) ==
              fmt::format("threadcreate profile: total {}\n", entry_of(contents, name).total()));
      } else if (message_of(contents, name).sample_type_size() == 1) {
        // These have samples without a stack, which -raw leaves out.
        CHECK_CONTAINS(shell("go tool pprof -top -symbolize=none " + file),
                       fmt::format(" of {} total\n", entry_of(contents, name).total()));
      } else {
        check_totals(message_of(contents, name), file);
      }
      CHECK(entry_of(contents, name).total() > 0);
      if (name == "heap" || name == "allocs") {
        CHECK_NEAR(total_in(message_of(contents, name), "main.keepBlocks"), 8 << 20, 20'000);
        const pprof::Profile& message = message_of(contents, name);
        CHECK(shown_column(message) == (name == "heap" ? 3 : 1));
      }
    }
  }
}

TEST_CASE("Go's text keeps its names, lines and labels, however it was saved") {
  const ProfilingServer server = go_server();
  download(server.url() + "/debug/pprof/goroutine?debug=1", "dump");
  for (const std::string change :
       {"cat", "gzip", "zstd", "gzip | gzip", "sed 's/$/\\r/'", "expand", "iconv -t UTF-16",
        "sed '1s/^/\\xef\\xbb\\xbf/'", "sed 's/^/    /'"}) {
    INFO(change);
    shell("<dump " + change + " >saved");
    const Contents contents = read_whole("saved");
    const pprof::Profile& profile = message_of(contents, "goroutine");
    CHECK(total_under(profile, "main.park") == 7);
    const pprof::Sample& parked = profile.sample(0);
    REQUIRE(parked.label_size() == 1);
    CHECK(text_at(profile, parked.label(0).str()) == R"(say "hi")");
    CHECK(text_at(profile, profile.function(0).filename()).ends_with("/pprof_server.go"));
    CHECK(profile.location(0).line(0).line() > 0);
  }
}

TEST_CASE("gperftools' profiles have pprof's totals") {
  const ProfilingServer server = gperftools_server();
  const std::map<std::string, std::string> kinds{
      {"profile", "cpu"}, {"heap", "heap"}, {"growth", "growth"}, {"heapprofile", "heap"}};
  for (const auto& [route, kind] : kinds) {
    download(server.url() + "/pprof/" + route, "reply");
    const Contents contents = read_whole("reply");
    REQUIRE(statuses(contents) == kind + ":ok");
    const pprof::Profile& profile = message_of(contents, kind);
    check_totals(profile, "reply");
    CHECK(entry_of(contents, kind).total() >= 32 << 20);
    CHECK(entry_of(contents, kind).named() == 0);
    CHECK(contents.manifest.processes(0).name() == "gperftools-server");
    CHECK_CONTAINS(fmt::format("{}", fmt::join(profile.string_table(), " ")),
                   " gperftools-server+0x");
  }
}

TEST_CASE("contention is scaled by its period and its clock, and placed by a brief map") {
  save("locks", R"(--- contentionz 1 ---
cycles/second = 2000000000
sampling period = 10
ms since reset = 1500
  4000   3 @ 0x401001 0x402001
   600   1 @ 0x7001
--- Memory map: ---
  build=/opt
  00400000-00500000: $build/app
)");
  const Contents contents = read_whole("locks");
  const pprof::Profile& profile = message_of(contents, "mutex");
  check_totals(profile, "locks");
  CHECK(total_in(profile, "app+0x1000") == 20'000);
  CHECK(total_in(profile, "0x7000") == 3'000);
  CHECK(text_at(profile, profile.mapping(0).filename()) == "/opt/app");
  CHECK(profile.duration_nanos() == 1'500'000'000);
}

TEST_CASE("a CPU profile from a 32-bit big-endian machine is read, and a cut one says so") {
  std::string bytes;
  for (const int word : {0, 3, 0, 100, 0, 5, 2, 0x10, 0x21, 2, 1, 0x30, 0, 1, 0}) {
    bytes += std::string{0, 0, 0, static_cast<char>(word)};
  }
  save("whole", bytes);
  const Contents contents = read_whole("whole");
  check_totals(message_of(contents, "cpu"), "whole");
  CHECK(total_in(message_of(contents, "cpu"), "0x10") == 500'000);
  CHECK(total_under(message_of(contents, "cpu"), "0x20") == 500'000);

  save("cut", bytes.substr(0, 45));
  const Reading cut = read_contents("cut");
  CHECK(cut.damage.size() == 1);
  CHECK(statuses(cut.contents) == "cpu:partial");
  CHECK(entry_of(cut.contents, "cpu").total() == 500'000);
}

TEST_CASE("text that is cut short is partial, and text that is spoilt names the line") {
  save("cut", "goroutine profile: total 9\n4 @ 0x11\n\n");
  const Reading cut = read_contents("cut");
  CHECK(statuses(cut.contents) == "goroutine:partial");
  CHECK_CONTAINS(cut.damage.at(0), "counts 9, and its records only 4");
  save("spoilt", "goroutine profile: total 9\n4 @ 0x11\n5 @ \x1b[2J\n");
  CHECK_CONTAINS(refusal_of("spoilt"), "line 3 is not a record of this profile: '5 @ \\x1b[2J'");
}

TEST_CASE("a message is renumbered and named, and an unknown kind goes by its file") {
  std::string bytes = small_profile().SerializeAsString();
  bytes.replace(bytes.find("make"), 4, "\x1b\xffk\n");
  save("my widgets.pb.gz", gzip(bytes));
  const Contents contents = read_whole("my widgets.pb.gz");
  const pprof::Profile& profile = message_of(contents, "my_widgets");
  CHECK(fmt::format("{}", fmt::join(profile.sample(0).location_id(), " ")) == "1 2 3");
  CHECK(total_in(profile, "\\x1b\\xffk\\x0a") == -3);
  CHECK(total_under(profile, "app+0x208") == -3);
  CHECK(total_under(profile, "0x1007") == -3);
  CHECK(profile.location(2).mapping_id() == 0);
  CHECK(entry_of(contents, "my_widgets").unit() == "count");
}

TEST_CASE("a message that refers to what it lacks is refused") {
  using Spoiler = void (*)(pprof::Profile&);
  const std::map<std::string, Spoiler> spoilers{
      {"location 4 is missing", [](auto& bad) { bad.mutable_sample(0)->add_location_id(4); }},
      {"function 0 is missing", [](auto& bad) { bad.mutable_location(1)->add_line(); }},
      {"string 5 is missing", [](auto& bad) { bad.mutable_sample(0)->add_label()->set_str(5); }},
      {"string -1 is missing", [](auto& bad) { bad.mutable_mapping(0)->set_build_id(-1); }},
      {"string 0 is missing", [](auto& bad) { bad.clear_string_table(); }},
      {"2 values for 1", [](auto& bad) { bad.mutable_sample(0)->add_value(1); }},
      {"id 70 is zero or repeated", [](auto& bad) { bad.add_function()->set_id(70); }},
  };
  for (const auto& [flaw, spoil] : spoilers) {
    pprof::Profile profile = small_profile();
    spoil(profile);
    save("bad", profile.SerializeAsString());
    CHECK_CONTAINS(refusal_of("bad"), flaw);
  }
}

TEST_CASE("what is no profile is told what it is") {
  const ProfilingServer server = go_server();
  const std::map<std::string, std::string> routes{{"goroutine?debug=2", "ask for debug=0"},
                                                  {"trace?seconds=0.01", "go tool trace"},
                                                  {"", "a web page"},
                                                  {"cmdline", "no bundle or profile"}};
  for (const auto& [route, cure] : routes) {
    download(server.url() + "/debug/pprof/" + route, "reply");
    CHECK_CONTAINS(refusal_of("reply"), cure);
  }
  download(server.url() + "/debug/pprof/heap", "heap");
  shell("cat heap heap >joined; head -c 200 heap >cut; touch empty; mkdir bare");
  CHECK_CONTAINS(refusal_of("joined"), "several profiles");
  CHECK_CONTAINS(refusal_of("cut"), "cut short");
  CHECK_CONTAINS(refusal_of("empty"), "is empty");
  CHECK_CONTAINS(refusal_of("bare"), "holds no profile");
  CHECK_CONTAINS(refusal_of("absent"), "cannot read absent: No such file");
}

TEST_SUITE_END();

}  // namespace profpack::test
