#include <fcntl.h>

#include <algorithm>
#include <sstream>

#include "busy_window.h"
#include "collectors/base/io.h"
#include "collectors/symbols/module_symbols.h"
#include "shell.h"
#include "testing.h"

namespace profpack::test {
namespace {

constexpr auto kGrind = "shapes::Mill<long>::grind";

OpenedBundle sample_briefly(const Child& child, const Confinement& confinement = {}) {
  return capture_work(child, 200e6, {"--only", "cpu", "--cpu-hz", "500"}, confinement);
}

OpenedProfile hot_loop(const OpenedBundle& bundle) {
  OpenedProfile cpu = bundle.profile("cpu").where("thread", "worker");
  REQUIRE(cpu.total() > 0);
  return cpu;
}

void check_has_source(const OpenedProfile& cpu) {
  const OpenedProfile inlined = cpu.under("spin").under("heavy");
  REQUIRE(inlined.total() > 0);
  const OpenedSample& sample = inlined.samples.front();
  CHECK(sample.has_chain({"spin", "shapes::Mill<long>::inlined_step", kGrind, "heavy"}));
  const auto place_of = [&](const std::string& function) {
    return sample.places.at(std::ranges::find(sample.functions, function) -
                            sample.functions.begin());
  };
  CHECK_CONTAINS(place_of("spin"), "/target.h:");
  CHECK(place_of(kGrind).ends_with("/busy.cc:16"));
  CHECK(place_of("heavy").ends_with("/busy.cc:22"));
}

void check_is_unnamed(const OpenedBundle& bundle, const std::string& module) {
  const OpenedProfile cpu = hot_loop(bundle);
  CHECK(bundle["cpu"].rooted >= 0.97);
  CHECK(cpu.under(kGrind).total() == 0);
  double unnamed = 0;
  for (const OpenedSample& sample : cpu.samples) {
    if (sample.functions.front().starts_with(module + "+0x")) {
      unnamed += static_cast<double>(sample.values.back());
    }
  }
  CHECK(unnamed > 0.8 * cpu.total());
}

}  // namespace

TEST_SUITE_BEGIN("names");

TEST_CASE("frames have demangled names, lines and inlined calls, however the program was linked") {
  const std::string build = each_of({"busy", "busy-gold", "busy-nopie", "busy-static"});
  SKIP_UNLESS(build != "busy-static" || is_root(), "root, since a static program has no probe");
  const Target busy{with_probe({target(build)})};
  const OpenedBundle bundle = sample_briefly(busy);
  CHECK(bundle["cpu"].rooted >= 0.97);
  CHECK(bundle.profile("cpu").mappings.at(0) == target(build));
  CHECK(bundle.profile("cpu").build_ids.at(0).size() == 40);
  check_has_source(hot_loop(bundle));
}

#if defined(__x86_64__)
TEST_CASE("the stubs that lead to other modules have the names that objdump gives them") {
  const std::string flags = each_of({"-fuse-ld=bfd", "-fuse-ld=gold", "-no-pie", "-Wl,-z,ibtplt"});
  std::istringstream labels{
      shell("echo 'int main(int n, char** a) { puts(*a); sleep(n); }' | c++ -s -o app " + flags +
            " -include stdio.h -include unistd.h -xc++ -; "
            R"(objdump -d app | sed -nE 's/^(\w+) <(\w+@plt)>:/\1 \2/p')")};
  const UniqueFd file = open_at(AT_FDCWD, "app", O_RDONLY);
  ModuleSymbols symbols{file.get(), "app", [](const std::string&, const auto&) {}};
  std::size_t stubs = 0;
  std::uint64_t address = 0;
  for (std::string name; labels >> std::hex >> address >> name; ++stubs) {
    CHECK(symbols.lookup(address + 4).at(0).name == name);
  }
  CHECK(stubs >= 2);
}
#endif

TEST_CASE("a stripped program takes names only from a debug file of its own build") {
  fs::copy_file(target("busy"), "app");
  shell("objcopy --only-keep-debug app app.debug && strip app");

  SUBCASE("none") { check_is_unnamed(sample_briefly(Target{with_probe({"./app"})}), "app"); }
  SUBCASE("by debug link") {
    shell("objcopy --add-gnu-debuglink=app.debug app");
    check_has_source(hot_loop(sample_briefly(Target{with_probe({"./app"})})));
  }
  SUBCASE("of another build") {
    shell("objcopy --add-gnu-debuglink=app.debug app; objcopy --only-keep-debug " +
          target("busy-fp") + " app.debug");
    const OpenedBundle bundle = sample_briefly(Target{with_probe({"./app"})});
    check_is_unnamed(bundle, "app");
    CHECK_CONTAINS(bundle.notes, "app.debug was refused");
  }
  SUBCASE("as MiniDebugInfo") {
    shell(
        "strip --strip-debug app.debug; xz app.debug; objcopy --add-section "
        ".gnu_debugdata=app.debug.xz app");
    CHECK(hot_loop(sample_briefly(Target{with_probe({"./app"})}))
              .under(kGrind)
              .under("heavy")
              .total() > 0);
  }
}

TEST_CASE("a debug file is found by build ID, in the target's own mount namespace") {
  SKIP_UNLESS(is_root(), "root");
  fs::copy_file(target("busy"), "app");
  const Target busy{{"unshare", "--mount", "sh", "-ec", R"(
      id=$(readelf -n app | sed -n 's/.*Build ID: \(..\)/\1\//p')
      mkdir -p "lib/debug/.build-id/${id%/*}"
      objcopy --only-keep-debug app "lib/debug/.build-id/$id.debug"
      strip app
      mount -t overlay -o "lowerdir=$PWD/lib:/usr/lib" none /usr/lib
      exec ./app)"}};
  check_has_source(hot_loop(sample_briefly(busy)));
}

TEST_CASE("names come from the running image after another build took its place") {
  const Confinement user{.as_ordinary_user = true};
  fs::copy_file(target("busy"), "app");
  const Target busy{with_probe({"./app"}), user};
  fs::copy_file(target("parked"), "upgrade");
  fs::rename("upgrade", "app");
  check_has_source(hot_loop(sample_briefly(busy, user)));
}

TEST_CASE("a plugin keeps its names after it is unloaded and another takes its addresses") {
  const std::string source = each_cpu_source();
  Target host{with_probe({target("heap")}, {"--heap-rate", "1"}), host_with(source)};
  OpenCapture open{host, {}, host_with(source)};
  host.command(target("plugin-a.so"));
  const double first_address = host.fact("plugin_at");
  host.command(target("plugin-b.so"));
  REQUIRE(host.fact("plugin_at") == first_address);

  const OpenedBundle bundle = open.end();
  CHECK(bundle.profile("heap").under("work_of_a").total() == 1'000'001);
  CHECK(bundle.profile("heap").under("work_of_b").total() == 2'000'002);
  CHECK_NEAR(bundle.profile("cpu").under("work_of_a").total(), 250e6, 100e6);
  CHECK_NEAR(bundle.profile("cpu").under("work_of_b").total(), 250e6, 100e6);
}

TEST_CASE("go tool pprof shows names in every profile after the binary is deleted") {
  fs::copy_file(target("waits"), "app");
  {
    Target program{with_probe({"./app"}, {"--heap-rate", "1"})};
    OpenCapture open{program, {}};
    program.command("hammer");
    open.signal(SIGINT);
    const std::string archive = open.finish().out;
    fs::remove("app");
    Child tar{{"tar", "x"}};
    tar.send(archive);
    REQUIRE(tar.finish().status == 0);
  }
  const std::map<std::string, std::string> expected{{"cpu", " hammer\n"},
                                                    {"goroutine", " main\n"},
                                                    {"block", " hammer\n"},
                                                    {"mutex", " hammer\n"},
                                                    {"heap", " main\n"},
                                                    {"allocs", " hammer_together\n"},
                                                    {"threadcreate", " hammer_together\n"}};
  for (const auto& entry : expected) {
    const Result top = run(
        {"go", "tool", "pprof", "-top", "-nodefraction=0", "profiles/" + entry.first + ".pb.gz"});
    CHECK(top.status == 0);
    CHECK(top.err == "");
    CHECK_CONTAINS(top.out, entry.second);
  }
}

TEST_SUITE_END();

}  // namespace profpack::test
