#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <regex>

#include "collectors/linux/process.h"
#include "testing.h"

namespace profpack::test {
namespace {

using Strings = std::vector<std::string>;

void check_refusal(const Arguments& arguments, int status, const std::string& cause,
                   const Confinement& confinement = {}) {
  const Strings before = files_here();
  const Result result = run(Arguments{profpack()} + arguments, confinement);
  CAPTURE(result.err);
  CHECK(result.status == status);
  CHECK(result.out == "");
  CHECK(std::ranges::count(result.err, '\n') == 1);
  CHECK(contains(result.err, cause));
  CHECK(files_here() == before);
}

std::string contents_of(const std::string& path) { return run({"cat", path}).out; }

// The facts in system/ have tests of their own.
Strings paths_outside_system(const OpenedBundle& bundle) {
  Strings paths = bundle.paths;
  std::erase_if(paths, [](const std::string& path) { return path.starts_with("system/"); });
  return paths;
}

}  // namespace

TEST_SUITE_BEGIN("capture");

TEST_CASE("a capture by name gives the nine profiles, in Go's order and shapes") {
  const std::string name = "app-" + std::to_string(getpid());
  fs::copy_file(target("busy"), name);
  const Target busy{with_probe({"./" + name})};
  const Result result =
      run({profpack(), "capture", name, "--cpu", "0.3", "--tag", "env=a=b,c", "--tag", "n="});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  CHECK(std::regex_match(result.out, std::regex{"profpack-" + name + R"(-\d{8}T\d{6}Z-)" +
                                                busy.id() + "\\.tar\\.gz\n"}));
  CHECK(std::regex_search(
      result.err,
      std::regex{
          "^cpu .*\ngoroutine .*\nblock .*\nmutex .*\nheap .*\nallocs .*\nthreadcreate .*\n"}));

  const std::string path = result.out.substr(0, result.out.size() - 1);
  CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  const OpenedBundle bundle = OpenedBundle::from_file(path);
  CHECK(paths_outside_system(bundle) ==
        Strings{"profiles/cpu.pb.gz", "profiles/goroutine.pb.gz", "profiles/block.pb.gz",
                "profiles/mutex.pb.gz", "profiles/heap.pb.gz", "profiles/allocs.pb.gz",
                "profiles/threadcreate.pb.gz", "profiles/wall.pb.gz", "profiles/resident.pb.gz",
                "summary.txt", "threads.txt", "report.html", "manifest.json"});
  CHECK(bundle.tags == std::map<std::string, std::string>{{"env", "a=b,c"}, {"n", ""}});
  CHECK_CONTAINS(bundle.files.at("manifest.json"), R"("cancelled": false)");

  const auto shape = [&](const std::string& profile_name) {
    const OpenedProfile profile = bundle.profile(profile_name);
    std::string text;
    for (const std::string& type : profile.types) text += type + " ";
    return text + "per " + std::to_string(profile.period) + " " + profile.period_type + " " +
           profile.default_type;
  };
  const std::string memory =
      "alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes per 524288 "
      "space/bytes ";
  CHECK(shape("cpu") == "samples/count cpu/nanoseconds per 10000000 cpu/nanoseconds ");
  CHECK(shape("goroutine") == "goroutine/count per 1 goroutine/count ");
  CHECK(shape("block") == "contentions/count delay/nanoseconds per 1 contentions/count ");
  CHECK(shape("mutex") == shape("block"));
  CHECK(shape("heap") == memory);
  CHECK(shape("allocs") == memory + "alloc_space");
  CHECK(shape("threadcreate") == "threadcreate/count per 1 threadcreate/count ");
  CHECK(bundle.profile("cpu").duration_ns >= 300'000'000);
  CHECK(bundle.profile("heap").duration_ns == 0);
}

TEST_CASE("--only and --skip choose profiles, and --strict fails on a missing one") {
  const Target busy{{target("busy")}};
  CHECK(paths_outside_system(capture(busy, {"--only", "heap,thread"})) ==
        Strings{"profiles/goroutine.pb.gz", "summary.txt", "threads.txt", "report.html",
                "manifest.json"});
  CHECK(capture(busy, {"--skip", "cpu,wall,resident", "--skip", "heap"}).entries.size() == 5);
  const Arguments strict{profpack(), "capture", busy.id(), "--strict", "--cpu", "0"};
  CHECK(run(strict + Arguments{"-o", "all.tar"}).status == 3);
  CHECK(OpenedBundle::from_file("all.tar")["heap"].status == "unavailable");
  const Result quiet = run(strict + Arguments{"--only", "goroutine", "--quiet"});
  CHECK(quiet.status == 0);
  CHECK(quiet.out + quiet.err == "");
}

TEST_CASE("a signal ends the window, and the bundle is whole and marked") {
  const std::map<std::string, int> signals{{"INT", SIGINT}, {"TERM", SIGTERM}, {"HUP", SIGHUP}};
  const int signal = signals.at(each_of({"INT", "TERM", "HUP"}));
  const Target busy{with_probe({target("busy")})};
  OpenCapture open{busy, {}};
  open.signal(signal);
  const Result result = open.finish();
  CHECK(result.status == 0);
  const OpenedBundle bundle{result.out};
  CHECK(bundle.is_cancelled);
  CHECK(paths_outside_system(bundle).size() == 13);
  CHECK(bundle["cpu"].status == "partial");
  CHECK(bundle.profile("cpu").under("split_work").total() > 0);
}

TEST_CASE("--timeout cancels as a signal does") {
  const Target busy{with_probe({target("busy")})};
  const OpenedBundle bundle = capture(busy, {"--cpu", "10m", "--timeout", "300ms"});
  CHECK(bundle.is_cancelled);
  CHECK(paths_outside_system(bundle).size() == 13);
}

TEST_CASE("the target's death ends the window, and the probe's figures outlive it") {
  Target program{with_probe({target("heap")}, {"--heap-rate", "1"})};
  OpenCapture open{program, {}};
  program.command("large");
  program.signal(SIGKILL);
  program.finish();
  const OpenedBundle bundle{open.finish().out};
  CHECK(!bundle.is_cancelled);
  CHECK_CONTAINS(bundle["cpu"].reason, "the target exited");
  CHECK(bundle["goroutine"].status == "unavailable");
  CHECK(bundle.profile("heap").under("keep_large").total() == 300'000'100);
}

TEST_CASE("a second Ctrl-C aborts and leaves no file") {
  const Target busy{with_probe({target("busy")})};
  Child agent{{profpack(), "capture", busy.id(), "--cpu", "10m"}};
  await_sampling(agent);
  // One is pending for the process and one for each thread, so both arrive before any work is done.
  agent.signal(SIGSTOP);
  const auto process = Process::open(agent.pid());
  wait_until("the stop", [&] { return process->stat().value_or(TaskStat{}).state == 'T'; });
  for (const pid_t tid : process->threads()) tgkill(agent.pid(), tid, SIGINT);
  agent.signal(SIGINT);
  agent.signal(SIGCONT);
  const Result result = agent.finish();
  CHECK(result.status == 1);
  CHECK_CONTAINS(result.err, "aborted");
  CHECK(files_here().empty());
}

TEST_CASE("a terminal shows a progress bar, and its Ctrl-C ends the window") {
  const Target busy{with_probe({target("busy")})};
  Child agent{
      {"env", "TERM=xterm", profpack(), "capture", busy.id(), "--cpu", "10m", "-o", "b.tar"},
      {.on_terminal = true}};
  agent.read_until("of 10m; Ctrl-C ends it early");
  agent.send("\x03");
  const Result result = agent.finish();
  CHECK(result.status == 0);
  CHECK_CONTAINS(result.out, "threadcreate ok");
  CHECK(OpenedBundle::from_file("b.tar").is_cancelled);
}

TEST_CASE("a file is packed as its suffix says") {
  const Target program{{target("heap")}};
  const std::map<std::string, Arguments> checks{{"b.tar", {"grep", "-q", "ustar"}},
                                                {"b.tar.gz", {"gzip", "-t"}},
                                                {"b.tgz", {"gzip", "-t"}},
                                                {"b.tar.zst", {"zstd", "-t"}}};
  for (const auto& [name, check] : checks) {
    CHECK(run({profpack(), "capture", program.id(), "--cpu", "0", "-o", name}).out == name + "\n");
    CHECK(run(check + Arguments{name}).status == 0);
    CHECK(OpenedBundle::from_file(name)["goroutine"].status == "ok");
  }
  CHECK(files_here().size() == checks.size());
}

TEST_CASE("a file is never overwritten without --force") {
  const Target program{with_probe({target("heap")})};
  SUBCASE("that was there before") {
    std::ofstream{"b.tar"} << "precious";
    check_refusal({"capture", program.id(), "--cpu", "10m", "-o", "b.tar"}, 1, "add --force");
    CHECK(contents_of("b.tar") == "precious");
    CHECK(
        run({profpack(), "capture", program.id(), "--cpu", "0", "-o", "b.tar", "--force"}).status ==
        0);
    CHECK(paths_outside_system(OpenedBundle::from_file("b.tar")).size() == 10);
  }
  SUBCASE("that appears during the window") {
    Child agent{{profpack(), "capture", program.id(), "--cpu", "10m", "-o", "b.tar"}};
    await_sampling(agent);
    CHECK(files_here().empty());
    std::ofstream{"b.tar"} << "precious";
    agent.signal(SIGINT);
    CHECK(agent.finish().out == "b.2.tar\n");
    CHECK(contents_of("b.tar") == "precious");
  }
}

TEST_CASE("wrong usage gets one line and status 2") {
  const Target program{{target("heap")}};
  const auto check = [&](const Arguments& options, const std::string& cause) {
    check_refusal(Arguments{"capture", program.id()} + options, 2, cause);
  };
  check({"--cpu", "soon"}, "'soon' is not a duration");
  check({"--cpu=-1s"}, "is not a duration");
  check({"--only", "heap,hep"}, "unknown profile 'hep'");
  check({"--only", "cpu", "--cpu", "0"}, "no profile is left");
  check({"--cpu-hz", "0"}, "from 1 to 10000");
  check({"--cpu-source", "magic"}, "choose from");
  check({"--tag", "prod"}, "key=value");
  check({"-o", "b.zip"}, ".tar.gz");
  check({"--bogus"}, "--bogus");
  check_refusal({}, 2, "give a command");
  check_refusal({"capture"}, 2, "TARGET");
  check_refusal({"capture", ""}, 2, "TARGET");
  check_refusal({"run"}, 2, "give a command to run");
  check_refusal({"run", "-o", "-", "--", "true"}, 2, "name a file");
  check_refusal({"run", "--exec", "--cpu", "1s", "--", "true"}, 2, "no effect with --exec");
  check_refusal({"run", "--heap-rate", "lots", "--", "true"}, 2, "is not a size");
  check_refusal({"rates", program.id(), "--on", "--off"}, 2, "--off");
}

TEST_CASE("a target or a place that will not do gets one line and status 1, before any wait") {
  const Target program{{target("heap")}};
  check_refusal({"capture", "99999999"}, 1, "no such process");
  check_refusal({"capture", "no-such-program-anywhere"}, 1, "no process is named");
  check_refusal({"capture", program.id(), "--cpu", "10m", "-o", "missing/b.tar"}, 1,
                "cannot write missing/b.tar");
  check_refusal({"capture", program.id(), "--cpu", "10m"}, 1, "cannot write",
                {.limits = {{RLIMIT_FSIZE, 1000}}});
  check_refusal({"rates", program.id()}, 1, "no probe in this process");
  if (is_root()) {
    check_refusal({"capture", program.id()}, 1, "no permission", {.as_ordinary_user = true});
  } else {
    skip_part("root, for a process of another user");
  }

  const Child zombie{{"true"}};
  wait_until("the exit", [&] { return Process::open(zombie.pid())->has_ended(); });
  check_refusal({"capture", zombie.id()}, 1, "zombie");

  const std::string name = "twin-" + std::to_string(getpid());
  fs::copy_file(target("heap"), name);
  const Target first{{"./" + name}};
  const Target second{{"./" + name}};
  check_refusal({"capture", name}, 1, first.id());
  check_refusal({"capture", name}, 1, second.id());
}

TEST_CASE("a disk that is full, or fills, leaves no file") {
  SKIP_UNLESS(is_root(), "root");
  const Target program{with_probe({target("heap")})};
  const std::string fill = each_of({"true", "head -c 4096 /dev/zero >filler"});
  const Result result =
      run({"unshare", "--mount", "sh", "-c",
           "mkdir small; mount -t tmpfs -o size=4k none small; cd small; " + fill +
               "; \"$@\"; echo $?; ls -A | grep -v filler",
           "sh", profpack(), "capture", program.id(), "--cpu", "0", "-o", "b.tar"});
  CHECK(result.out == "1\n");
  CHECK_CONTAINS(result.err, "No space left on device; free some space");
}

TEST_CASE("help has examples, and there is a version") {
  for (const Arguments& command :
       {Arguments{}, {"capture"}, {"run"}, {"serve"}, {"doctor"}, {"rates"}}) {
    const Result help = run(Arguments{profpack()} + command + Arguments{"--help"});
    CHECK(help.status == 0);
    CHECK_CONTAINS(help.out, "Examples:\n  profpack ");
  }
  CHECK(std::regex_match(run({profpack(), "--version"}).out,
                         std::regex{"profpack \\d+\\.\\d+\\.\\d+\n"}));
}

TEST_SUITE_END();

}  // namespace profpack::test
