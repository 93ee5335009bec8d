#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <regex>
#include <sstream>

#include "agent.h"
#include "collectors/linux/process.h"
#include "repeats.h"
#include "testing.h"
#include "tests/findings/found.h"

namespace profpack::test {
namespace {

constexpr double kRate = 64 * 1024;
constexpr double kPeriodNs = 1e7;

Arguments with_engine(const std::string& links) {
  return with_probe({target("links-" + links)}, {"--gperftools", "--heap-rate", "64KiB"});
}

Arguments cpu_by_gperftools() { return {"--only", "cpu", "--cpu-source", "gperftools"}; }

// Runs a command for its whole life, into b.tar.
Result run_whole(const Arguments& command, const Arguments& options = {}) {
  return run(Arguments{profpack(), "run", "--gperftools", "--cpu-source", "gperftools", "-o",
                       "b.tar", "--quiet"} +
             options + Arguments{"--"} + command);
}

// A thread's timer is exact but for a period at each end.
void check_time(const OpenedProfile& cpu, const Child& program, const std::string& function) {
  CHECK_NEAR(cpu.under(function).total(), program.fact(function), 2 * kPeriodNs);
}

void check_kept(const OpenedProfile& heap) {
  for (const auto& [function, bytes] : {std::pair{"keep_large", 5e7}, {"keep_small", 3.4e7}}) {
    CHECK_NEAR(heap.under(function).total("inuse_space"), bytes,
               kSigmas * std::sqrt(bytes * kRate));
  }
  CHECK(heap.under("free_again").total("inuse_space") == 0);
}

bool is_profiling(Child& program) {
  program.command("state");
  return program.fact("profiling") != 0;
}

}  // namespace

TEST_SUITE_BEGIN("gperftools");

TEST_CASE("the engine gives a known CPU split and heap, whatever the program links") {
  const std::string links =
      each_of(Arguments{"neither", "both", "combined", "minimal"} +
              (is_long_form() ? Arguments{"tcmalloc", "profiler"} : Arguments{}));
  Target program{with_engine(links)};
  program.command("worker");
  program.command("allocate");
  OpenCapture window{program, {"--cpu-source", "gperftools"}};
  program.command("work");
  const OpenedBundle bundle = window.end();

  CHECK(bundle["cpu"].source.starts_with("gperftools"));
  const OpenedProfile cpu = bundle.profile("cpu");
  check_time(cpu, program, "heavy");
  check_time(cpu, program, "light");
  CHECK(bundle["cpu"].rooted > 0.9);
  const OpenedProfile by_gperftools =
      bundle["cpu"].source == "gperftools" ? cpu : cpu.where("source", "gperftools");
  CHECK(by_gperftools.total() > cpu.total() / 2);
  for (const OpenedSample& sample : cpu.under("heavy").samples) {
    CHECK(!sample.has("__restore_rt"));
    CHECK(std::ranges::count(sample.functions, "heavy") == 1);
  }

  CHECK(bundle["tcmalloc"].status == "ok");
  CHECK(bundle["tcmalloc"].source == "gperftools");
  const OpenedProfile sample = bundle.profile("tcmalloc");
  CHECK(sample.period == kRate);
  check_kept(sample);
  check_kept(bundle.profile("heap"));
  CHECK(sample.under("keep_large").samples.at(0).functions.front() == "keep_large");
  CHECK(sample.total() - sample.under("main").total() < 2e6);  // the profiler's tables are 10 MB
  CHECK(bundle.profile("growth").under("keep_large").total() > 4e7);
  CHECK_CONTAINS(bundle.files.at("system/tcmalloc.txt"), "Bytes in use by application");

  const Result end = program.finish();
  CHECK(end.status == 0);
  CHECK(end.err == "");
}

TEST_CASE("the engine's profiles come last, and only where it is on") {
  Target program{with_engine("neither")};
  std::vector<std::string> profiles = capture(program, {"--cpu", "0", "--trace", "50ms"}).paths;
  std::erase_if(profiles, [](const std::string& path) { return !path.starts_with("profiles/"); });
  CHECK(Arguments(profiles.end() - 3, profiles.end()) ==
        Arguments{"profiles/trace.pb.gz", "profiles/tcmalloc.pb.gz", "profiles/growth.pb.gz"});
  CHECK(!contains(capture(program, {"--cpu", "50ms"})["cpu"].source, "gperftools"));
  CHECK_CONTAINS(run({profpack(), "doctor", program.id()}).out, "\ntcmalloc      gperftools\n");

  const Target plain{with_probe({target("links-both")})};
  CHECK(Process::open(plain.pid())->threads().size() == 1);
  CHECK(!capture(plain).entries.contains("tcmalloc"));
  const OpenedBundle asked =
      capture(plain, {"--only", "cpu,tcmalloc,heap", "--cpu-source", "gperftools"});
  CHECK_CONTAINS(asked["cpu"].remedy, "run --gperftools");
  CHECK_CONTAINS(asked["tcmalloc"].remedy, "run --gperftools");
  CHECK_CONTAINS(run({profpack(), "doctor", plain.id()}).out, "run --gperftools");
}

TEST_CASE("the agent serves the engine's profiles, and says so where it is off") {
  Target program{with_engine("neither")};
  const Target plain{with_probe({target("links-neither")})};
  program.command("allocate");
  const Agent agent{{}};
  const auto ask = [](const Child& process, const std::string& route) {
    return get("/pid/" + process.id() + "/debug/pprof/" + route);
  };
  const OpenedProfile sample{ask(program, "tcmalloc").body};
  check_kept(sample);
  const std::string text = ask(program, "tcmalloc?debug=1").body;
  const std::string pair =
      fmt::format("{:.0f}: {:.0f}", sample.total("inuse_objects"), sample.total());
  CHECK_CONTAINS(text, fmt::format("heap profile: {0} [{0}] @ heap/2\n", pair));
  CHECK_CONTAINS(ask(program, "growth?debug=1").body, "keep_large");
  CHECK_CONTAINS(ask(plain, "growth").body, "run --gperftools");
}

TEST_CASE("the memory split has tcmalloc's own count of its slack, beside untouched blocks too") {
  Target program{with_engine("neither")};
  program.command("allocate");
  const OpenedBundle bundle = capture(program);
  const std::string& report = bundle.files.at("system/tcmalloc.txt");
  const std::regex list{R"((\d+) \([^)]*\) Bytes in [a-z ]* freelist)"};
  double free_bytes = 0;
  for (std::sregex_iterator match{report.begin(), report.end(), list};
       match != std::sregex_iterator{}; ++match) {
    free_bytes += std::stod((*match)[1]);
  }
  CHECK(free_bytes > 2e7);
  CHECK_NEAR(Found{bundle}.mebibytes("allocator slack") * (1 << 20), free_bytes, 65'536);
}

TEST_CASE("a variable turns the engine on, over the tcmalloc that the program has") {
  const Arguments on{"env", "PROFPACK_GPERFTOOLS=1", "LD_PRELOAD=" + probe_library()};
  Target full{on + Arguments{target("links-tcmalloc")}};
  full.command("allocate");
  CHECK_NEAR(capture(full).profile("tcmalloc").under("keep_large").total(), 5e7,
             kSigmas * std::sqrt(5e7 * 512 * 1024));

  const Target minimal{on + Arguments{target("links-minimal")}};
  CHECK_CONTAINS(capture(minimal)["tcmalloc"].reason, "tcmalloc_minimal");
  const Target neither{on + Arguments{target("links-neither")}};
  CHECK_CONTAINS(capture(neither)["growth"].remedy, "-ltcmalloc");
}

TEST_CASE("run covers a command's whole life, its children and its last heap") {
  const Result result =
      run_whole({target("links-neither"), "untouched", "heavy", "fork", "allocate"},
                {"--heap-rate", "64KiB"});
  CHECK(result.status == 0);
  CHECK(result.err == "");
  const OpenedBundle bundle = OpenedBundle::from_file("b.tar");
  const OpenedProfile cpu = bundle.profile("cpu");
  REQUIRE(bundle.pids.size() == 2);
  // A process is sampled from when the agent sees it, and the rest is shown as unsampled.
  std::istringstream told{result.out};
  for (const pid_t pid : bundle.pids) {
    std::string function;
    double used_ns = 0;
    REQUIRE((told >> function >> used_ns).good());
    CHECK(cpu.under(function).total() > 0);
    CHECK(cpu.under(function).total() < used_ns + 3 * kPeriodNs);
    CHECK(cpu.under(function).where("pid", std::to_string(pid)).total() ==
          cpu.under(function).total());
  }
  check_kept(bundle.profile("tcmalloc"));
}

TEST_CASE("programs behave the same under the engine") {
  const std::string hazard = each_of({"exec", "descriptors", "unshare", "leave"});
  const Result result = run_whole({target("links-neither"), "light", hazard}, {"--cpu-hz", "1000"});
  CHECK(result.status == 0);
  CHECK(result.err == "");
  CHECK(OpenedBundle::from_file("b.tar")["tcmalloc"].status == "ok");
}

TEST_CASE("so do those that trouble unwinders and profilers") {
  const std::string hazard = each_of({"forks", "loader", "cancellation", "fibers", "sandbox",
                                      "sandbox-and-exec", "signals", "signal-waiter"});
  const Result result =
      run_whole({target("hazards"), hazard}, {"--cpu-hz", "1000", "--only", "cpu"});
  CHECK(result.status == 0);
  CHECK(result.err == "");
}

TEST_CASE("a program that a second tcmalloc would break is run without it") {
  const Arguments command = each_of({"own copy", "sanitizer"}) == "own copy"
                                ? Arguments{target("links-combined"), "light"}
                                : Arguments{target("busy-address"), "brief"};
  const Result result = run_whole(Arguments{"env"} + command, {"--only", "tcmalloc"});
  CHECK_MESSAGE(result.status == 0, result.err);
  CHECK(OpenedBundle::from_file("b.tar")["tcmalloc"].status ==
        (command[1] == "light" ? "ok" : "unavailable"));
}

TEST_CASE("the program's own CPU profile wins, before a window and during one") {
  Target program{with_engine("both")};
  program.command("start");
  CHECK_CONTAINS(
      capture(program, {"--only", "cpu,heap", "--cpu-source", "gperftools"})["cpu"].reason,
      "running gperftools' CPU profiler itself");
  program.command("stop");

  OpenCapture window{program, cpu_by_gperftools()};
  wait_until("the engine's profile", [&] { return is_profiling(program); });
  program.command("light");
  program.command("start");
  program.command("heavy");
  const OpenedBundle bundle = window.end();
  CHECK_CONTAINS(bundle["cpu"].reason, "itself");
  CHECK(bundle.profile("cpu").under("light").total() > 0);

  CHECK(is_profiling(program));
  program.command("stop");
  const std::string own = program.finish().err;
  CHECK_MESSAGE(std::regex_search(own, std::regex{"PROFILE: interrupts/evictions/bytes = [1-9]"}),
                own);
  CHECK(fs::file_size("own.prof") > 0);
}

TEST_CASE("so does one that CPUPROFILE starts in the library that the engine loads") {
  const Result result =
      run(Arguments{"env", "CPUPROFILE=own.prof"} + with_engine("neither") + Arguments{"light"});
  CHECK(result.status == 0);
  CHECK(fs::file_size("own.prof") > 0);
}

TEST_CASE("profiling stops by itself when the agent is killed") {
  Target program{with_engine("profiler")};
  OpenCapture window{program, cpu_by_gperftools()};
  wait_until("the profile to start", [&] { return is_profiling(program); });
  window.signal(SIGKILL);
  wait_until("the profile to stop", [&] { return !is_profiling(program); });
  wait_until("the timers to go", [&] { return !has_samplers(program.pid()); });
  CHECK(program.finish().err == "");
}

TEST_CASE("a target that ends in mid-window leaves its samples") {
  const std::string ending = each_of({"exit", "vanish"});
  Target program{with_engine("neither")};
  program.command("allocate");
  OpenCapture window{program, {"--cpu-source", "gperftools"}};
  program.command("heavy");
  program.command("light");
  program.command("light");
  program.send(ending + "\n");
  const OpenedBundle bundle{window.finish().out};
  CHECK(bundle["cpu"].status == "partial");
  check_time(bundle.profile("cpu"), program, "heavy");
  if (ending == "exit") {
    check_kept(bundle.profile("tcmalloc"));
  } else {
    CHECK_CONTAINS(bundle["tcmalloc"].reason, "without calling exit");
  }
}

TEST_CASE("a call that hangs costs neither the other profiles nor the program") {
  Target in_profiler{with_engine("neither")};
  OpenCapture window{in_profiler, cpu_by_gperftools()};
  in_profiler.command("hang-cpu");
  in_profiler.command("light");
  in_profiler.command("heavy");
  CHECK(window.end().profile("cpu").where("source", "timer").under("heavy").total() > 0);
  in_profiler.send("exit\n");  // which waits for the engine, while the next one is given up on

  Target in_tcmalloc{with_engine("neither")};
  in_tcmalloc.command("hang-heap");
  const OpenedBundle bundle = capture(in_tcmalloc);
  CHECK(bundle["tcmalloc"].status == "failed");
  CHECK_CONTAINS(bundle["tcmalloc"].reason, "hangs");
  CHECK(bundle["heap"].status == "ok");
  in_tcmalloc.command("fork");
  CHECK(in_profiler.finish().status == 7);
}

TEST_CASE("a machine without gperftools gets an error with the cure") {
  SKIP_UNLESS(is_root(), "root, to hide a library");
  const Result result =
      run({"unshare", "--mount", "sh", "-c",
           R"(mount --bind /dev/null /usr/lib/`uname -m`-linux-gnu/libtcmalloc.so.4 && exec "$@")",
           "sh", profpack(), "run", "--gperftools", "--", "touch", "ran"});
  CHECK(result.status == 1);
  CHECK_CONTAINS(result.err, "install libgoogle-perftools4");
  CHECK(files_here().empty());
}

TEST_SUITE_END();

}  // namespace profpack::test
