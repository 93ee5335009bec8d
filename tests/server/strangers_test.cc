// Other users' processes, beside a service or below it.
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "tests/schedule/unattended.h"
#include "unit_cgroup.h"

namespace profpack::test {
namespace {

const Confinement kServiceAccount{.as_ordinary_user = true, .user = 901};
const Confinement kOtherAccount{.as_ordinary_user = true, .user = 902};
const Confinement kStranger{.as_ordinary_user = true, .user = 61'002};

std::string install_service() {
  std::string name = "svc-" + std::to_string(getpid());
  fs::copy_file(target("heap"), name);
  return name;
}

bool has_pid(const OpenedBundle& bundle, double pid) {
  return std::ranges::count(bundle.pids, std::lround(pid)) > 0;
}

TEST_SUITE("strangers") {
  TEST_CASE("a stranger's namesake is not served or watched, and the service is when it comes") {
    SKIP_UNLESS(is_root(), "root");
    const std::string name = install_service();
    const bool is_first = each_of({"before the agent", "after it"}) != "after it";
    std::optional<Target> stranger;
    if (is_first) stranger.emplace(with_probe({"./" + name}), kStranger);
    Agent agent{{name, "--dir", "kept", "--keep", "1"}};
    if (!is_first) stranger.emplace(with_probe({"./" + name}), kStranger);
    agent.read_until("if that is the service, give --user 61002");
    CHECK(get("/debug/pprof/goroutine").status == 503);

    std::optional<Target> service{std::in_place, with_probe({"./" + name}), kServiceAccount};
    const pid_t pid = service->pid();
    CHECK(!contains(agent.read_until("watching pid " + service->id()), "wrote"));
    CHECK(OpenedBundle{get("/debug/pprof/all").body}.pids == std::vector{pid});
    service.reset();
    agent.read_until(": wrote ");
    const std::string path = agent.read_until(".tar.gz");

    // From now on it is pinned, even against another of the system's accounts.
    stranger.emplace(with_probe({"./" + name}), kOtherAccount);
    CHECK(get("/debug/pprof/goroutine").status == 503);
    stranger.reset();
    agent.signal(SIGTERM);
    CHECK(!contains(agent.finish().out, "wrote"));
    CHECK(OpenedBundle::from_file(path).pids == std::vector{pid});
  }

  TEST_CASE("a folder's bundles keep another system account from being taken for the service") {
    SKIP_UNLESS(is_root(), "root");
    const std::string name = install_service();
    const Arguments job{name, "--only", "heap", "--dir", "kept", "--keep", "1"};
    const Arguments from_cron = Arguments{profpack(), "capture"} + job;
    std::optional<Target> service{std::in_place, with_probe({"./" + name}), kServiceAccount};
    std::optional<Target> namesake{std::in_place, with_probe({"./" + name}), kOtherAccount};
    CHECK_CONTAINS(run(from_cron).err, "--user");
    namesake.reset();
    REQUIRE(run(from_cron).status == 0);

    namesake.emplace(with_probe({"./" + name}), kOtherAccount);
    CHECK(run(from_cron).status == 0);
    CHECK(only_bundle_in("kept").pids == std::vector{service->pid()});
    service.reset();
    CHECK_CONTAINS(run(from_cron).err, "give --user 902");

    Agent agent{job};
    CHECK(!contains(agent.read_until("give --user 902"), "watching"));
    service.emplace(with_probe({"./" + name}), kServiceAccount);
    agent.read_until("watching pid " + service->id());
    const pid_t pid = service->pid();
    service.reset();
    agent.read_until("removed 1 older");
    CHECK(only_bundle_in("kept").pids == std::vector{pid});
  }

  TEST_CASE("jobs that differ only in --user leave each other's bundles alone") {
    SKIP_UNLESS(is_root(), "root");
    const std::string name = install_service();
    const auto capture_as = [&](const Confinement& account) {
      const Target service{{"./" + name}, account};
      return run({profpack(), "capture", name, "--user", std::to_string(account.user), "--only",
                  "thread", "--dir", "kept", "--keep", "1"});
    };
    const auto path_in = [](const Result& result) {
      return result.out.substr(0, result.out.find('\n'));
    };
    const std::string first = path_in(capture_as(kServiceAccount));
    const Result other = capture_as(kOtherAccount);
    CHECK_CONTAINS(other.err, "another user (uid 901)");
    CHECK(fs::exists(path_in(capture_as(kOtherAccount))));
    CHECK(!fs::exists(path_in(other)));
    CHECK(fs::exists(first));
  }

  TEST_CASE("a daemon that was captured before it dropped root is followed, within the limits") {
    SKIP_UNLESS(is_root(), "root");
    const std::string name = "svc-" + std::to_string(getpid());
    fs::copy_file(target("family"), name);
    Target daemon{{"./" + name}};
    const Arguments from_cron{profpack(), "capture", name,     "--only", "thread",
                              "--dir",    "kept",    "--keep", "1"};
    REQUIRE(run(from_cron).status == 0);
    daemon.command("become 901");
    for (int count = 0; count < 3; ++count) CHECK(run(from_cron).status == 0);
    const auto is_bundle = [](const std::string& file) { return !file.starts_with('.'); };
    CHECK(std::ranges::count_if(names_in("kept"), is_bundle) == 2);
  }

  TEST_CASE("a quiet agent says that it passes over a namesake") {
    SKIP_UNLESS(is_root(), "root");
    const std::string name = install_service();
    const Target stranger{{"./" + name}, kStranger};
    Child agent{with_messages(
        {profpack(), "serve", name, "--socket", "agent.sock", "--dir", "kept", "--quiet"})};
    agent.read_until("give --user 61002\n");
    agent.signal(SIGTERM);
    CHECK(agent.finish().out == "");
  }

  TEST_CASE("a stranger does not pass for root by a setuid program") {
    SKIP_UNLESS(is_root(), "root");
    const std::string name = install_service();
    chmod(name.c_str(), 04755);
    // Root's stands for one that has made itself wholly root, as sudo does.
    const Target namesake{{"./" + name},
                          each_of({"own", "root"}) == "own" ? kStranger : Confinement{}};
    const Agent agent{{name}};
    CHECK(get("/debug/pprof/goroutine").status == 503);
  }

  TEST_CASE("a capture into a folder takes no stranger's namesake, unless it is given --user") {
    SKIP_UNLESS(is_root(), "root");
    const std::string name = install_service();
    const Agent agent{{}};
    const Arguments by_hand =
        Arguments{profpack(), "capture", name, "--cpu", "0"} +
        (each_of({"itself", "agent"}) == "agent" ? Arguments{"--agent", "agent.sock"}
                                                 : Arguments{});
    const Arguments from_cron = by_hand + Arguments{"--dir", "kept", "--keep", "1"};
    const auto written_by = [](const Arguments& command) {
      const Result result = run(command);
      REQUIRE_MESSAGE(result.status == 0, result.err);
      return result.out.substr(0, result.out.size() - 1);
    };
    const Target stranger{{"./" + name}, kStranger};
    std::optional<Target> service{std::in_place, Arguments{"./" + name}, kServiceAccount};
    const std::string path = written_by(from_cron);
    CHECK(OpenedBundle::from_file(path).pids == std::vector{service->pid()});

    service.reset();
    const Result refused = run(from_cron);
    CHECK(refused.status == 1);
    CHECK_CONTAINS(refused.err, "give --user 61002");
    CHECK(fs::exists(path));
    CHECK(run(from_cron + Arguments{"--user", "901"}).status == 1);
    for (const Arguments& command : {by_hand, from_cron + Arguments{"--user", "61002"}}) {
      CHECK(OpenedBundle::from_file(written_by(command)).pids == std::vector{stranger.pid()});
    }
  }

  TEST_CASE("a stranger's process that has come to have a stale pidfile's pid is not served") {
    SKIP_UNLESS(is_root(), "root");
    const Target stranger{{target("heap")}, kStranger};
    std::ofstream{"svc.pid"} << stranger.pid();
    fs::last_write_time("svc.pid", fs::last_write_time("svc.pid") - std::chrono::hours{1});
    const Agent agent{{"--pidfile", "svc.pid"}};
    CHECK_CONTAINS(get("/debug/pprof/goroutine").body, "svc.pid is older than pid");
    const Target service{{target("heap")}, {.as_ordinary_user = true, .user = 61'001}};
    std::ofstream{"svc.pid"} << service.pid();
    CHECK(OpenedBundle{get("/debug/pprof/all").body}.pids == std::vector{service.pid()});
  }

  TEST_CASE("a stranger's own unit does not pass for the system's") {
    SKIP_UNLESS(is_root(), "root");
    const std::string outer = "outer-" + std::to_string(getpid());
    const std::string unit = "inner-" + std::to_string(getpid());
    Target hierarchy{unit_cgroup(outer)};
    const fs::path cgroup =
        "/proc/" + hierarchy.id() + "/cwd/cg/user@61002.service/" + unit + ".service";
    fs::create_directories(cgroup);
    {
      const Target stranger{{target("heap")}, kStranger};
      std::ofstream{cgroup / "cgroup.procs"} << stranger.pid();
      const Arguments command{profpack(), "capture", "--unit", unit, "--cpu", "0", "--dir", "kept"};
      CHECK_CONTAINS(run(command).err, "give --user 61002");
      CHECK(run(command + Arguments{"--user", "61002"}).status == 0);
    }
    fs::remove(cgroup);
    fs::remove(cgroup.parent_path());
    CHECK(hierarchy.finish().status == 0);
  }

  TEST_CASE("callers get a root target's workers, but not other users' other programs") {
    SKIP_UNLESS(is_root(), "root");
    fs::copy_file(target("family"), "private-job");
    Target family{{target("family")}};
    family.command("worker 901");
    family.command("job 0");
    const double roots_job = family.fact("job");
    family.command("job 61001");
    const Agent agent{{family.id(), "--socket-mode", "666", "--listen", ":0"}};
    const std::string all = "/debug/pprof/all";
    for (const Reply& reply : {get(all, {}, kStranger), get_url(agent.url + all)}) {
      const OpenedBundle bundle{reply.body};
      CHECK(has_pid(bundle, family.fact("worker")));
      CHECK(has_pid(bundle, roots_job));
      CHECK(!has_pid(bundle, family.fact("job")));
      CHECK(bundle["goroutine"].status == "partial");
    }
    CHECK(has_pid(OpenedBundle{get(all).body}, family.fact("job")));
  }

  TEST_CASE("nor do they get those that live too briefly to be met") {
    SKIP_UNLESS(is_root(), "root");
    fs::copy_file(target("family"), "private-job");
    Target family{{target("family")}};
    family.command("worker 901");
    family.command("short-jobs 61001");
    const Agent agent{{family.id(), "--socket-mode", "666"}};
    const std::string path = "/debug/pprof/all?cpu=500ms&trace=200ms";
    const OpenedBundle bundle{get(path, {}, kStranger).body};
    CHECK(bundle.profile("cpu").under("work_as_child").total() > 0);
    for (const auto& [name, bytes] : bundle.files) {
      CHECK_MESSAGE(!contains(name.ends_with(".gz") ? gunzip(bytes) : bytes, "private-job"), name);
    }
    CHECK(OpenedBundle{get(path).body}.profile("cpu").under("work_as_job").total() > 0);
  }

  TEST_CASE("nor what a program of root's does after it becomes another user, however briefly") {
    SKIP_UNLESS(is_root(), "root");
    fs::copy_file(target("family"), "private-job");
    Target family{{target("family")}};
    family.command("dropping-jobs 61001");
    const Agent agent{{family.id(), "--socket-mode", "666"}};
    const std::string path = "/debug/pprof/profile?seconds=1";
    CHECK(OpenedProfile{get(path, {}, kStranger).body}.under("work_as_job").total() == 0);
    CHECK(OpenedProfile{get(path).body}.under("work_as_job").total() > 0);
  }

  TEST_CASE("another user's script is another program, though the interpreter is the same") {
    SKIP_UNLESS(is_root(), "root");
    const Target shell{
        {"sh", "-c", R"(setpriv --reuid=61001 sh -c 'echo job $$; echo ready; read x'; :)"}};
    const Agent agent{{shell.id(), "--socket-mode", "666"}};
    CHECK(!has_pid(OpenedBundle{get("/debug/pprof/all", {}, kStranger).body}, shell.fact("job")));
    CHECK(has_pid(OpenedBundle{get("/debug/pprof/all").body}, shell.fact("job")));
  }
}

}  // namespace
}  // namespace profpack::test
