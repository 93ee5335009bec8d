// Programs that are built outside the checkout, in each way that the manual gives.
#include <fmt/format.h>

#include <fstream>
#include <set>
#include <sstream>

#include "agent.h"
#include "library_host.h"
#include "manual.h"
#include "repeats.h"

namespace profpack::test {
namespace {

using Names = std::set<std::string>;

void write_file(const std::string& path, const std::string& text) { std::ofstream{path} << text; }

// A script in which the installed library can be found, at build time and at run time.
std::string shell(const std::string& script) {
  const std::string folder = installed_library_folder();
  const Result result =
      run({"env", "PKG_CONFIG_PATH=" + folder + "/pkgconfig", "LD_RUN_PATH=" + folder,
           "CMAKE_PREFIX_PATH=" + fs::path{profpack()}.parent_path().parent_path().string(), "sh",
           "-ec", script});
  REQUIRE_MESSAGE(result.status == 0, script, "\n", result.out, result.err);
  return result.out;
}

Names libraries_of(const std::string& program) {
  std::istringstream lines{shell("ldd " + program)};
  Names names;
  for (std::string line; std::getline(lines, line);) {
    CHECK_FALSE(contains(line, "not found"));
    if (contains(line, "=>")) names.insert(line.substr(1, line.find(".so") - 1));
  }
  return names;
}

std::vector<std::string> library_examples(const std::string& language) {
  return examples_in(manual_page("docs/library.md"), language);
}

fs::path build_folder() { return fs::read_symlink("/proc/self/exe").parent_path().parent_path(); }

// To compile the libraries again takes a minute, so the quick form puts this build's in their
// place.
void build_with_subproject() {
  shell("meson setup build --force-fallback-for=profpack -Ddebug=false");
  if (is_long_form()) {
    shell("ninja -C build app");
    return;
  }
  for (const fs::path& library :
       {fs::path{"collectors/in_target/probe/libprofpack-probe.so"},
        "agent/library" / fs::read_symlink(build_folder() / "agent/library/libprofpack.so.0")}) {
    fs::copy_file(build_folder() / library, "build/subprojects/profpack" / library);
  }
  shell("cd build; mkdir -p app.p; ninja -t commands -s app.p/main.c.o app | sh -e");
}

void check_files_of_every_call() {
  CHECK(profile_in("lookup-heap").under("keep_block").total() == 70'001);
  CHECK_CONTAINS(contents_of_file("lookup-threads"), "spin_on");
  const OpenedProfile cpu = profile_in("window-cpu");
  CHECK(cpu.duration_ns >= 1'000'000'000);
  CHECK(cpu.under("spin_on").total() > 0.75 * cpu.total());
  CHECK_CONTAINS(functions_in_trace(contents_of_file("window-trace")), "spin_on");

  CHECK(contents_of_file("bundle").substr(257, 5) == "ustar");
  const OpenedBundle bundle = OpenedBundle::from_file("bundle");
  for (const char* name :
       {"cpu", "goroutine", "block", "mutex", "heap", "allocs", "threadcreate", "trace"}) {
    CHECK_MESSAGE(bundle[name].status == "ok", name, ": ", bundle[name].reason);
  }
  CHECK(bundle.profile("allocs").under("keep_block").total() == 70'001);

  CHECK(profile_in("heap-00000.pprof").under("keep_block").total() == 70'001);
  CHECK(profile_in("threads-00000.pprof").under("start_spinner").total() == 1);
  CHECK(profile_in("block-00000.pprof").under("wait_for_lock").total() >= 49e6);
  CHECK(profile_in("mutex-00000.pprof").under("hold_lock").total() >= 49e6);
  CHECK(profile_in("cpu-00000.pprof").under("spin_on").total() > cpu.under("spin_on").total());
  CHECK(profile_in("cpu-00001.pprof").under("spin_on").total() == 0);
  CHECK(contents_of_file("heap-00001.pprof").starts_with("heap profile: "));
  CHECK(contents_of_file("block-00002.pprof").starts_with("--- contention:"));
  CHECK_FALSE(fs::exists("block-00003.pprof"));
  CHECK(profile_in("recorded-cpu").under("spin_on").total() > cpu.under("spin_on").total());
  CHECK_CONTAINS(contents_of_file("recorded-mutex"), "hold_lock");
}

TEST_SUITE_BEGIN("library");

TEST_CASE("a C and a C++ program use every call, and gain only profpack's libraries") {
  const std::string source = each_of({"every_call.c", "every_call.cc"});
  const bool is_c = source.ends_with(".c");
  for (const std::string& file : Arguments{source, "known_work.c", "known_work.h"}) {
    fs::copy_file(source_file("tests/library/" + file), file);
  }
  shell(fmt::format(
      "cc -c known_work.c; {} -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror {} "
      "known_work.o -o program $(pkg-config --cflags --libs profpack)",
      is_c ? "cc -std=gnu99" : "c++ -std=c++20", source));
  Names expected{"libc", "libprofpack", "libprofpack-probe"};
  if (!is_c) expected.insert({"libstdc++", "libm", "libgcc_s"});
  CHECK(libraries_of("program") == expected);

  const Arguments command{"./program",
                          "-pprof=:0",
                          "--cpu-profile",
                          "cpu",
                          "own",
                          "",
                          "-heap-profile=heap",
                          "--thread-create-profile=threads",
                          "-block-profile",
                          "block",
                          "-mutex-profile",
                          "mutex",
                          "--other=1",
                          "-block-profile-rate",
                          "3"};
  Child program{command};
  CHECK(program.read_until("serving ") ==
        "left: own\nleft: \nleft: --other=1\non: 4096 1000000000 1\nset: 1 10000 1\n"
        "started: 1 3 200\nrecording: 1 3 1\nPprof profile not found nothing\nserving ");
  std::string address = program.read_until("\n");
  address.pop_back();
  CHECK(address.starts_with("127.0.0.1:"));
  const Reply served = get_url("http://" + address + "/debug/pprof/heap");
  CHECK(OpenedProfile{served.body}.under("keep_block").total() == 70'001);
  const Result result = program.finish();
  CHECK(result.out == "stopped: 1 0 0\noff: 0 0 0\n");
  CHECK_MESSAGE(result.status == 1, result.err);
  CHECK(contents_of_file("cmdline") ==
        fmt::format("{}", fmt::join(command, std::string_view{"\0", 1})));
  if (is_c) CHECK(run({profpack(), "--version"}).out == "profpack " + result.err + "\n");
  check_files_of_every_call();
}

TEST_CASE("linking brings the probe to a program that makes no call, even under --as-needed") {
  const std::string way = each_of({"pkg-config", "cmake", "meson"});
  write_file("main.c", R"(#include <stdio.h>
#include <stdlib.h>
void* volatile kept;
int main(void) {
  kept = malloc(50000000);
  puts("ready");
  fflush(stdout);
  return getchar() != EOF;
})");
  if (way == "pkg-config") {
    shell("mkdir build; cc main.c -o build/app -Wl,--as-needed $(pkg-config --libs profpack)");
  } else if (way == "cmake") {
    write_file(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)\nproject(app C)\nadd_executable(app main.c)\n" +
            library_examples("cmake").front());
    shell("LDFLAGS=-Wl,--as-needed cmake -G Ninja -B build; ninja -C build");
  } else {
    write_file("meson.build", "project('app', 'c')\n" + library_examples("meson").front());
    fs::create_directory("subprojects");
    fs::create_directory_symlink(source_file(""), "subprojects/profpack");
    build_with_subproject();
  }
  CHECK(libraries_of("build/app") == Names{"libc", "libprofpack", "libprofpack-probe"});
  const Target app{{"build/app"}};
  CHECK(capture(app).profile("heap").under("main").total() >= 50'000'000);
}

TEST_CASE("the manual's examples compile and run") {
  const std::string language = each_of({"c", "cpp"});
  for (const std::string& example : library_examples(language)) {
    write_file("example." + language, example);
    shell(fmt::format(
        "{} -Wall -Wextra -Werror example.{} -o example $(pkg-config --cflags --libs profpack); "
        "./example",
        language == "c" ? "cc" : "c++ -std=c++20", language));
  }
  CHECK(OpenedBundle::from_file("profiles.tar")["heap"].status == "ok");
}

TEST_CASE("the header also suits C++17, and the library exports only its versioned C API") {
  write_file("old.cc", "#include <profpack/profpack.h>\nauto bundle = profpack::collect_all();\n");
  shell("c++ -std=c++17 -fsyntax-only old.cc $(pkg-config --cflags profpack)");
  const std::string library = installed_library_folder() / "libprofpack.so";
  CHECK_CONTAINS(shell("readelf -d " + library), "soname: [libprofpack.so.0]");
  const std::string header =
      contents_of_file(source_file("agent/library/include/profpack/c_api.h"));
  std::istringstream symbols{shell("nm -D --defined-only -j " + library + " | grep -v ^PROFPACK_")};
  for (std::string symbol; symbols >> symbol;) {
    CHECK_CONTAINS(symbol, "@@PROFPACK_");
    CHECK_MESSAGE(contains(header, " " + symbol.substr(0, symbol.find('@')) + "("), symbol);
  }
}

TEST_CASE("the library finds its sidecar in the build folder") {
  Child host{{build_folder() / "tests/library/library-host"}};
  host.send("lookup heap\n");
  CHECK(host.read_until("\n") == "ok\n");
  const std::vector<pid_t> sidecars = sidecars_of(host.pid());
  REQUIRE(sidecars.size() == 1);
  CHECK(fs::equivalent(fmt::format("/proc/{}/exe", sidecars.front()),
                       build_folder() / "agent/profpack"));
}

TEST_CASE("a setuid program ignores PROFPACK_SIDECAR") {
  SKIP_UNLESS(is_root(), "root");
  write_file("main.c", R"(#include <profpack/profpack.h>
#include <stdio.h>
#include <sys/auxv.h>
int main(void) {
  profpack_buffer result;
  printf("%lu %d", getauxval(AT_SECURE), profpack_lookup("nothing", 0, &result));
})");
  shell("cc main.c -o app $(pkg-config --cflags --libs profpack)");
  const Arguments command{"env", "PROFPACK_SIDECAR=/nowhere", "./app"};
  CHECK(run(command).out == "0 5");
  shell("chown 65534 app; chmod u+s app");
  const std::string answer = run(command).out;
  SKIP_UNLESS(!answer.starts_with('0'), "setuid programs in /tmp");
  CHECK(answer == "1 3");
}

TEST_CASE("a library that is loaded late has no probe, and says so") {
  const Result result =
      run({target("library-loader"), installed_library_folder() / "libprofpack.so.0"});
  CHECK(result.out == "rates 4\nblock 4\ngoroutine 0\n");
  CHECK(result.status == 0);
}

TEST_SUITE_END();

}  // namespace
}  // namespace profpack::test
