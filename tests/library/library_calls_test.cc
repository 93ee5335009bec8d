// What the calls do, beyond the known answers of the programs that use them all.
#include <fmt/format.h>
#include <sys/stat.h>

#include "agent.h"
#include "library_host.h"
#include "repeats.h"

namespace profpack::test {
namespace {

using Files = std::vector<std::string>;

TEST_SUITE_BEGIN("library");

TEST_CASE("a stopped token ends an hour's window, with what it has") {
  const std::string kind = each_of({"cpu", "trace", "all"});
  LibraryHost host;
  host.must("spin");
  host.begin(kind);
  host.await_cpu_time(100ms);
  host.must("end");
  const std::string result = contents_of_file("out");
  if (kind == "cpu") CHECK(OpenedProfile{result}.under("spin_on").total() > 0);
  if (kind == "trace") CHECK_CONTAINS(functions_in_trace(result), "spin_on");
  if (kind != "all") return;
  const OpenedBundle bundle{result};
  CHECK(bundle.is_cancelled);
  CHECK_CONTAINS(bundle["cpu"].reason, "cancelled");
  CHECK(bundle.profile("cpu").under("spin_on").total() > 0);
  CHECK(bundle["heap"].status == "ok");
}

TEST_CASE("CPU files that roll over hold every sample once") {
  constexpr int kWrites = 30;
  LibraryHost host{{}, host_with(is_long_form() ? each_cpu_source() : "timer")};
  host.must("profiler -cpu-profile=cpu");
  host.must("start");
  host.must("spin");
  for (int count = 0; count < kWrites; ++count) {
    host.await_cpu_time(10ms);
    host.must("write");
  }
  const double spun = std::stod(host.must("rest"));
  host.must("stop");

  REQUIRE(files_here().size() == kWrites + 1);
  double sampled = 0;
  for (int number = 0; number <= kWrites; ++number) {
    sampled += profile_in(fmt::format("cpu-{:05}.pprof", number)).under("spin_on").total();
  }
  // Sampling that began anew for each file would lose half a period in each: 150 ms.
  CHECK_NEAR(sampled, spun, 50e6 + spun / 20);
}

TEST_CASE("writes at an interval and at the stop are text, or pprof on request") {
  const std::string form = each_of({"text", "binary"});
  LibraryHost host;
  host.must("heap-rate 1");
  host.must("keep");
  host.must("profiler -heap-profile h -cpu-profile c -profile-interval-s 0.05 " + form);
  host.must("start");
  host.must("record allocs recorded");
  fs::create_directory("elsewhere");
  host.must("chdir elsewhere");
  wait_until("two writes", [] { return fs::exists("h-00001.pprof"); });
  host.must("destroy");
  CHECK(host.must("block-rate") == "0");

  CHECK(profile_in("c-00001.pprof").types.back() == "cpu/nanoseconds");
  for (const std::string file : {"h-00001.pprof", "recorded"}) {
    CHECK(fs::status(file).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
    if (form == "binary") {
      CHECK(profile_in(file).under("keep_block").total() == 70'001);
    } else {
      CHECK(contents_of_file(file).starts_with("heap profile: "));
      CHECK_CONTAINS(contents_of_file(file), "1: 70001 [1: 70001]");
    }
  }
}

TEST_CASE("a signal stops the profiler, and exits only if asked") {
  const bool exits = each_of({"exit", "go on"}) == "exit";
  LibraryHost host;
  if (!exits) host.must(fmt::format("catch {}", SIGTERM));
  host.must("profiler");
  host.must("record cpu cpu");
  host.must("record trace trace");
  host.must(fmt::format("stop-on {} {}", SIGTERM, exits ? "exit" : ""));
  host.must("spin");
  host.await_cpu_time(100ms);
  kill(host.sidecar(), SIGTERM);  // as a service manager does
  host.signal(SIGTERM);
  wait_until("the profile", [] { return fs::exists("cpu"); });
  CHECK(profile_in("cpu").under("spin_on").total() > 0);
  CHECK_CONTAINS(functions_in_trace(contents_of_file("trace")), "spin_on");
  if (!exits) CHECK(host.must("caught") == "1");
  CHECK(host.finish().status == (exits ? 1 : 0));
}

TEST_CASE("a signal has its old action back once the profiler is gone") {
  LibraryHost host;
  host.must("profiler");
  host.must(fmt::format("stop-on {}", SIGUSR1));
  host.must(fmt::format("raise {}", SIGUSR1));
  host.must("destroy");
  host.send(fmt::format("raise {}\n", SIGUSR1));
  CHECK(host.finish().status == -SIGUSR1);
}

TEST_CASE("the two rates apply only with their profile or the server") {
  LibraryHost host;
  const auto rate_with = [&](const std::string& flags) {
    host.must("profiler " + flags);
    host.must("start");
    const std::string rate = host.must("block-rate");
    host.must("destroy");
    return rate;
  };
  CHECK(rate_with("-block-profile-rate=7") == "10000");
  CHECK(rate_with("-block-profile=b") == "200");
  CHECK(rate_with("-pprof=:0 -block-profile-rate=7") == "7");
}

TEST_CASE("the library's server keeps to the agent's rules, and closes at the stop") {
  LibraryHost host;
  host.must("profiler -pprof=localhost:0 token");
  CHECK(host.must("address").empty());
  host.must("start");
  const std::string address = host.must("address");
  const std::string url = "http://" + address + "/debug/pprof/heap";
  CHECK(get_url(url).status == 401);
  CHECK(get_url(url, {"-H", "Authorization: Bearer #sesame"}).status == 200);

  LibraryHost second;
  second.must("profiler -pprof " + address);
  CHECK_CONTAINS(second.ask("start"), "already in use; choose another -pprof");
  host.must("stop");
  second.must("start");
  CHECK(get_url(url).status == 200);
}

TEST_CASE("a bundle has the host's children only on request") {
  LibraryHost host;
  host.must("spawn");
  host.must("bundle");
  CHECK(OpenedBundle::from_file("out").pids == std::vector{host.pid()});
  host.must("bundle with-children");
  CHECK(OpenedBundle::from_file("out").pids.size() == 2);
}

TEST_CASE("calls from many threads share one sidecar and one sequence of files") {
  LibraryHost host;
  host.must("profiler -heap-profile=h");
  host.must("many");
  CHECK(sidecars_of(host.pid()).size() == 1);
  CHECK(files_here().size() == 8);
  CHECK(files_here().back() == "h-00007.pprof");
  CHECK(host.must("descriptors") == "0");
}

TEST_CASE("the library leaves other flags alone, and names what is wrong with its own") {
  LibraryHost host;
  CHECK(host.must("profiler -v --pprof= -pprofs=1 ---pprof x -- -pprof :1") ==
        "-v -pprofs=1 ---pprof x -- -pprof :1");
  CHECK(host.must("profiler -profile-interval-s -1 a") == "a");
  const std::vector<std::pair<std::string, std::string>> refusals{
      {"profiler -cpu-profile", "error 2 -cpu-profile needs a value"},
      {"profiler --block-profile-rate=1ms", "error 2 -block-profile-rate: '1ms' is not a whole"},
      {"profiler -mutex-profile-rate 99999999999999999999", "from 0 to 1000000000"},
      {"profiler -profile-interval-s=1e3", "is not a number of seconds"},
      {"profiler -cpu-profile=p -heap-profile=p", "have the same prefix"},
      {"heap-rate 99999999999999", "error 2 a heap rate of 99999999999999 is too large"},
      {"lookup cpu", "error 3 Pprof profile not found cpu"},
      {"lookup tcmalloc", "error 4 the gperftools engine is off in this process"},
      {"lookup ../cmdline", "error 3 Pprof profile not found ../cmdline"},
      {"record nothing file", "error 3 Pprof profile not found nothing"},
      {"stop-on 9", "error 2 cannot stop on signal 9"},
      {"stop-on 11", "error 2 cannot stop on signal 11"},
      {"stop-on 4096", "error 2 cannot stop on signal 4096"}};
  for (const auto& [command, message] : refusals) {
    const std::string answer = host.ask(command);
    CHECK_CONTAINS(answer, message);
  }
  host.must("profiler -cpu-profile=c -pprof=nowhere:x");
  CHECK(host.ask("write") == "error 2 the cpu profile is not running; start the profiler first");
  CHECK(host.ask("start").starts_with("error 2 -pprof: 'nowhere:x' is not an IP address"));
}

TEST_CASE("options from a newer header work unless they ask for something new") {
  LibraryHost host;
  CHECK(host.must("newer-options 0") == "0");
  CHECK(host.must("newer-options 1") == "2");
}

TEST_CASE("a file that cannot be written is an error, and costs no other") {
  LibraryHost host;
  fs::create_directory("folder");
  host.must("profiler -heap-profile=folder/h -block-profile=b");
  CHECK(host.ask("record heap missing/h").starts_with("error 6 cannot write "));
  CHECK(host.ask("record heap folder").starts_with("error 6 cannot write "));
  host.must("start");
  fs::remove("folder");
  CHECK(host.ask("write").starts_with("error 6 cannot write "));
  CHECK(files_here() == Files{"b-00000.pprof"});
  host.must("destroy");
  CHECK_CONTAINS(host.finish().err, "folder/h-00001.pprof: No such file");
}

TEST_CASE("a full disk, a FIFO with no reader and a size limit end no host") {
  const std::string file = each_of({"/dev/full", "fifo", "large"});
  LibraryHost host;
  if (file == "fifo") REQUIRE(mkfifo("fifo", 0600) == 0);
  host.must("profiler");
  host.must("record goroutine " + file);
  if (file == "large") host.must("tiny-files");
  CHECK(host.ask("stop").starts_with("error 6 cannot write "));
  CHECK(host.finish().status == 0);
  CHECK(files_here().size() == (file == "fifo" ? 1 : 0));
}

TEST_SUITE_END();

}  // namespace
}  // namespace profpack::test
