#include <fmt/format.h>

#include <set>

#include "agent/formats/json.h"
#include "fixtures.h"
#include "proto/manifest.pb.h"
#include "proto/trace.pb.h"

namespace profpack::test::analysis {
namespace {

constexpr auto kStock = "shop::Shelf<int>::stock";
constexpr auto kReserve = "shop::Shelf<int>::reserve";

// Gives full/app, bare/app, and vendor/x/any-name.
void release(const std::string& build) {
  shell("mkdir -p full bare vendor/x; cp " + target(build) +
        " full/app; strip -o bare/app full/app; objcopy --only-keep-debug full/app "
        "vendor/x/any-name");
}

void capture_stuck(const std::string& program, const std::string& path) {
  Target shop{with_probe({program}, {"--heap-rate", "1"})};
  shop.command("deadlock");
  await_all_asleep(shop);
  capture_to(path, shop);
}

// All that does not depend on the run.
std::multiset<std::string> stacks_in(const OpenedProfile& profile) {
  std::multiset<std::string> stacks;
  for (const OpenedSample& sample : profile.samples) {
    stacks.insert(fmt::format("{} at {}: {}", fmt::join(sample.functions, " < "),
                              fmt::join(sample.places, " < "), sample.values.front()));
  }
  return stacks;
}

std::string dump_in(const std::string& path) {
  return shell("tar xOf " + path + " threads.txt | grep -v '^goroutine '");
}

std::multiset<std::string> deadlock_in(const OpenedBundle& bundle) {
  manifest::Manifest manifest;
  parse_json(bundle.files.at("manifest.json"), manifest);
  REQUIRE(manifest.findings().at(0).kind() == "deadlock");
  std::multiset<std::string> stacks;
  for (const auto& evidence : manifest.findings(0).evidence()) {
    stacks.insert(fmt::format("{}", fmt::join(evidence.stack(), "\n")));
  }
  return stacks;
}

std::string stacks_in_trace(const OpenedBundle& bundle) {
  perfetto::protos::Trace trace;
  REQUIRE(trace.ParseFromString(gunzip(bundle.files.at("profiles/trace.pb.gz"))));
  std::map<std::uint64_t, std::string> names;
  std::string stacks;
  for (const auto& packet : trace.packet()) {
    for (const auto& name : packet.interned_data().function_names()) names[name.iid()] = name.str();
    for (const auto& stack : packet.interned_data().callstacks()) {
      for (const std::uint64_t frame : stack.frame_ids()) stacks += names.at(frame) + ";";
    }
  }
  return stacks;
}

bool has_inlined_frames(const OpenedBundle& bundle) {
  const OpenedProfile stock = bundle.profile("heap").under(kStock);
  return !stock.samples.empty() && stock.samples[0].has_chain({kReserve, kStock, "open_shop"});
}

}  // namespace

TEST_SUITE_BEGIN("symbolize");

TEST_CASE("a stripped capture, symbolized later, equals the unstripped one") {
  const std::string variant = each_of({"shop", "shop-gold", "shop-nopie", "symbols only"});
  release(variant == "symbols only" ? "shop" : variant);
  if (variant == "symbols only") shell("strip --strip-debug -o bare/app full/app");
  capture_stuck("full/app", "full.tar");
  capture_stuck("bare/app", "bare.tar");
  shell("rm -r full bare");
  CHECK(!has_inlined_frames(OpenedBundle::from_file("bare.tar")));

  output_of({"symbolize", "bare.tar", "--debug-dir", "vendor", "-o", "named.tar"});
  const OpenedBundle full = OpenedBundle::from_file("full.tar");
  const OpenedBundle named = OpenedBundle::from_file("named.tar");
  CHECK(has_inlined_frames(named));
  for (const char* profile : {"goroutine", "heap", "allocs", "threadcreate"}) {
    CHECK(stacks_in(named.profile(profile)) == stacks_in(full.profile(profile)));
  }
  CHECK(dump_in("named.tar") == dump_in("full.tar"));
  CHECK_CONTAINS(dump_in("named.tar"), "created by hire\n");
  if (variant != "symbols only") CHECK(deadlock_in(named) == deadlock_in(full));
  CHECK(!contains(named.files.at("summary.txt"), "app+0x"));
  CHECK(!contains(named.files.at("report.html"), "app+0x"));
}

// The archive has a bundle from the first version, its debug file and its program's source. It is
// never made again.
TEST_CASE("a released bundle of a stripped program is symbolized, with its dump and findings") {
  shell("tar xf " + source_file("tests/analysis/stripped-format-1.tar.gz"));
  const OpenedBundle named{
      output_of({"symbolize", "bundle.tar", "--debug-dir", "app.debug", "-o", "-"})};
  const std::string& dump = named.files.at("threads.txt");
  CHECK_CONTAINS(dump, "poll_flag(...)\n\t./app.cc:5\nspin()\n\t./app.cc:6");
  CHECK_CONTAINS(dump, "\ncreated by hire\n\t./app.cc:7 +0x");
  CHECK_CONTAINS(named.files.at("manifest.json"), "in one small loop in poll_flag\"");
  CHECK_CONTAINS(named.files.at("manifest.json"), "\"spin (app.cc:6)\"");
  for (const char* file : {"threads.txt", "manifest.json", "summary.txt", "report.html"}) {
    CHECK_MESSAGE(!contains(named.files.at(file), "app+0x"), file);
  }
}

TEST_CASE("a finding keeps its function as data, and its text is drawn with the new name") {
  release("load_faults");
  Target program{{"bare/app"}};
  program.command("loop wait_for_flag");
  capture_to("bare.tar", program, {"--cpu", "1s", "--cpu-hz", "500", "--anonymize"});
  const auto first_finding = [](const OpenedBundle& bundle) {
    manifest::Manifest manifest;
    parse_json(bundle.files.at("manifest.json"), manifest);
    return manifest.findings().at(0);
  };
  const manifest::Sentence bare = first_finding(OpenedBundle::from_file("bare.tar")).sentence();
  CHECK(bare.function().starts_with("app+0x"));
  output_of({"merge", "bare.tar", "-o", "merged.tar"});
  const manifest::Finding named = first_finding(
      OpenedBundle{output_of({"symbolize", "merged.tar", "--debug-dir", "vendor", "-o", "-"})});
  const std::string& function = named.sentence().function();
  CHECK(function == "wait_for_flag");
  CHECK(named.evidence(0).stack(named.evidence(0).site()).starts_with(function + " ("));
  CHECK(named.text() == bare.before() + function + bare.after());
}

TEST_CASE("symbolize names CPU samples and the trace, also in a merge of two processes") {
  release("busy");
  for (const char* path : {"1.tar", "2.tar"}) {
    const Target busy{with_probe({"bare/app"})};
    capture_to(path, busy, {"--cpu", "400ms", "--trace", "400ms", "--only", "cpu,trace"});
  }
  output_of({"merge", "1.tar", "2.tar", "-o", "both.tar"});
  const auto named = [](const std::string& path) {
    return OpenedBundle{output_of({"symbolize", path, "--debug-dir", "vendor", "-o", "-"})};
  };
  const OpenedProfile cpu = named("both.tar").profile("cpu");
  CHECK(cpu.total() == OpenedBundle::from_file("both.tar").profile("cpu").total());
  std::set<std::string> pids;
  for (const OpenedSample& sample : cpu.samples) {
    if (sample.has_chain({"shapes::Mill<long>::inlined_step", "shapes::Mill<long>::grind"})) {
      pids.insert(sample.labels.at("pid"));
    }
  }
  CHECK(pids.size() == 2);

  const std::string stacks = stacks_in_trace(named("1.tar"));
  CHECK_CONTAINS(stacks, "shapes::Mill<long>::grind;shapes::Mill<long>::inlined_step;spin;");
  CHECK_MESSAGE(!contains(stacks, "app+0x"), stacks);
}

TEST_CASE("symbolize names the frames that only the trace has") {
  release("busy");
  const Target busy{with_probe({"bare/app"})};
  capture_to("1.tar", busy, {"--trace", "400ms", "--only", "threadcreate,trace"});
  const OpenedBundle named{output_of({"symbolize", "1.tar", "--debug-dir", "vendor", "-o", "-"})};
  const std::string stacks = stacks_in_trace(named);
  CHECK_CONTAINS(stacks, "shapes::Mill<long>::grind;shapes::Mill<long>::inlined_step;spin;");
  CHECK_MESSAGE(!contains(stacks, "app+0x"), stacks);
}

TEST_CASE("symbolize refuses a debug file of another build, by whatever name it comes") {
  release("shop");
  capture_stuck("bare/app", "bare.tar");
  const bool by_name = each_of({"by name", "by build ID"}) == "by name";
  const std::string id = OpenedBundle::from_file("bare.tar").profile("heap").build_ids.at(0);
  const fs::path wrong = by_name
                             ? "wrong/app.debug"
                             : "wrong/.build-id/" + id.substr(0, 2) + "/" + id.substr(2) + ".debug";
  fs::create_directories(wrong.parent_path());
  shell("objcopy --only-keep-debug " + target("shop-next") + " " + wrong.string());

  const Result result =
      command({"symbolize", "bare.tar", "--debug-dir", "wrong", "-o", "-", "--strict"});
  CHECK(result.status == 3);
  CHECK_CONTAINS(result.err, "was refused: it is from another build");
  const OpenedBundle unnamed{result.out};
  CHECK(stacks_in(unnamed.profile("heap")) ==
        stacks_in(OpenedBundle::from_file("bare.tar").profile("heap")));
  CHECK_CONTAINS(unnamed.notes, "was refused");

  const OpenedBundle named{output_of(
      {"symbolize", "bare.tar", "--debug-dir", "wrong", "--debug-dir", "vendor", "-o", "-"})};
  CHECK(has_inlined_frames(named));
  CHECK(!contains(named.notes, "was refused"));
  CHECK(command({"symbolize", "bare.tar", "--debug-dir", "absent", "-o", "-"}).status == 2);
}

TEST_CASE("a damaged bundle is symbolized, and goes on saying that it was damaged") {
  release("shop");
  capture_stuck("bare/app", "bare.tar");
  cut_short("bare.tar", "profiles/allocs.pb.gz", "cut.tar");
  const Result result =
      command({"symbolize", "cut.tar", "--debug-dir", "vendor", "-o", "named.tar"});
  CHECK(result.status == 3);
  CHECK_CONTAINS(output_of({"show", "named.tar"}), "read from a damaged copy");
  CHECK_CONTAINS(output_of({"show", "named.tar", "--profile", "heap"}), kReserve);
}

TEST_CASE("a legacy profile is named only by the binary whose code fits it") {
  release("shop");
  shell("echo close | HEAPPROFILE=app LD_PRELOAD=libtcmalloc.so.4 bare/app");
  shell("mkdir next; cp " + target("shop-next") + " next/app");
  const auto folded_with = [](const Arguments& places) {
    const Result result =
        command(Arguments{"symbolize", "app.0001.heap", "-o", "out.tar", "--force"} + places);
    REQUIRE_MESSAGE(result.status == 0, result.err);
    return result.err + output_of({"show", "out.tar", "--folded"});
  };
  const std::string stack = fmt::format(";main;open_shop;{};{} 5000011\n", kStock, kReserve);
  CHECK_CONTAINS(folded_with({"--debug-dir", "full/app"}), stack);
  CHECK_CONTAINS(folded_with({"--debug-dir", "bare", "--debug-dir", "vendor"}), stack);
  CHECK(!contains(folded_with({"--debug-dir", "vendor"}), "open_shop"));
  const std::string refused = folded_with({"--debug-dir", "next"});
  CHECK_CONTAINS(refused, "app was refused: it is from another build");
  CHECK(!contains(refused, "open_shop"));
}

// This version of the server cannot be bound to one address, so it gets a network of its own.
TEST_CASE("symbolize asks debuginfod only when told to") {
  SKIP_UNLESS(is_root(), "root");
  release("shop");
  capture_stuck("bare/app", "bare.tar");
  const std::string script =
      "ip link set lo up; echo up; unset DEBUGINFOD_URLS;"
      "exec debuginfod -d :memory: -p 8002 -F vendor >server.log 2>&1";
  Child server{{"unshare", "--net", "sh", "-ec", script}};
  server.read_until("up\n");
  const auto beside = [&](const std::string& port, const Arguments& arguments) {
    return run(Arguments{"nsenter", "--net", "--target", server.id(), "env", "no_proxy=*",
                         "DEBUGINFOD_URLS=http://127.0.0.1:" + port,
                         "DEBUGINFOD_CACHE_PATH=" + fs::absolute("cache").string()} +
               arguments);
  };
  const std::string id = OpenedBundle::from_file("bare.tar").profile("heap").build_ids.at(0);
  wait_until("debuginfod to index the file", [&] {
    return beside("8002", {"curl", "-sfo", "/dev/null",
                           "http://127.0.0.1:8002/buildid/" + id + "/debuginfo"})
               .status == 0;
  });

  const Arguments unasked{profpack(), "symbolize", "bare.tar", "-o", "-"};
  const Arguments asked = unasked + Arguments{"--debuginfod"};
  CHECK(!has_inlined_frames(OpenedBundle{beside("8002", unasked).out}));
  CHECK(!fs::exists("cache"));
  CHECK_CONTAINS(beside("8003", asked).err, "debuginfod could not be asked");
  CHECK(has_inlined_frames(OpenedBundle{beside("8002", asked).out}));
  CHECK(run(Arguments{"env", "-u", "DEBUGINFOD_URLS"} + asked).status == 2);
}

TEST_SUITE_END();

}  // namespace profpack::test::analysis
