#include <fcntl.h>

#include <cmath>

#include "collectors/linux/process.h"
#include "unattended.h"

namespace profpack::test {
namespace {

void check_names_the_leak(const WrittenBundle& bundle) {
  const OpenedProfile leak = bundle.profile("heap").under("leak_sessions");
  CHECK_NEAR(leak.total(), kLeakedBytes, kSigmas * std::sqrt(kLeakedBytes * 512 * 1024));
  CHECK(leak.samples.at(0).has_chain({"leak_sessions", "main"}));
  for (const char* name : {"allocs", "block", "mutex", "threadcreate"})
    CHECK(bundle[name].status == "ok");
}

// Below this process's own, and only where version 1 lets a cgroup with processes have children.
class SmallCgroup {
 public:
  static constexpr double kLimit = 96 << 20;

  static std::string place() {
    const std::string own = read_file_at(AT_FDCWD, "/proc/self/cgroup").value_or("");
    const std::size_t at = own.find(":memory:");
    if (at == std::string::npos) return "";
    const std::string folder =
        "/sys/fs/cgroup/memory" + own.substr(at + 8, own.find('\n', at) - at - 8);
    return access(folder.c_str(), W_OK) == 0 ? folder + "/profpack-" + std::to_string(getpid())
                                             : "";
  }

  explicit SmallCgroup(const std::string& limit = "96M") : path_(place() + "-" + limit) {
    fs::create_directory(path_);
    write_file(path_ + "/memory.limit_in_bytes", limit);
    write_file(path_ + "/memory.swappiness", "0");
  }
  SmallCgroup(const SmallCgroup&) = delete;
  SmallCgroup& operator=(const SmallCgroup&) = delete;
  ~SmallCgroup() { rmdir(path_.c_str()); }

  [[nodiscard]] Arguments holding(const Arguments& command) const {
    return Arguments{"sh", "-ec", "echo $$ >$0/cgroup.procs; exec \"$@\"", path_} + command;
  }

 private:
  std::string path_;
};

// A target and an agent, each in a cgroup namespace of its own. The target mounts its cgroup on
// "cg", and then runs `script`.
struct Containers {
  Containers(const std::string& script, const std::string& trigger)
      : grower(cgroup.holding(
            Arguments{"unshare", "--cgroup", "--mount", "sh", "-ec",
                      "mkdir cg; mount -t cgroup -o memory none cg; " + script + "; exec \"$@\"",
                      "sh"} +
            with_probe({target("grower")}))),
        agent(agents_cgroup.holding({"unshare", "--cgroup", "sh", "-c", "exec \"$@\" 2>&1", "sh",
                                     profpack(), "serve", grower.id(), "--socket", "agent.sock",
                                     "--dir", "kept", "--when", trigger, "--cpu", "0"})) {
    agent.read_until("watching pid");
  }

  SmallCgroup cgroup;
  SmallCgroup agents_cgroup{"1G"};
  Target grower;
  Child agent;
};

TEST_SUITE("death") {
  TEST_CASE("under run, a leaking command that is killed leaves a bundle that names the leak") {
    const bool is_scheduled = each_of({"whole life", "scheduled"}) == "scheduled";
    Target life{Arguments{profpack(), "run", "--dir", "kept"} +
                (is_scheduled ? Arguments{"--every", "1h"} : Arguments{}) +
                Arguments{"--", target("grower")}};
    life.command("rss");
    kill(static_cast<pid_t>(life.fact("pid")), SIGKILL);
    CHECK(life.finish().status == -SIGKILL);
    const WrittenBundle bundle = only_bundle_in("kept");
    check_names_the_leak(bundle);
    CHECK(bundle.manifest.cause().kind() == "death");
    CHECK(bundle.manifest.death().signal() == "SIGKILL");
    CHECK(bundle.entries.contains("cpu") != is_scheduled);
  }

  TEST_CASE("serve leaves a bundle for each life of a service, and says how each ended") {
    const std::string name = uniquely_named_grower();
    auto grower = std::make_unique<Target>(with_probe({"./" + name}));
    grower->command("rss");
    Watcher agent{{name}};
    grower->signal(SIGKILL);
    const WrittenBundle killed = await_bundle(agent);
    check_names_the_leak(killed);
    CHECK(killed.manifest.cause().text() == "killed by SIGKILL");
    CHECK(killed.manifest.death().last_resident_bytes() > kLeakedBytes);
    CHECK(killed.manifest.death().peak_resident_bytes() >=
          killed.manifest.death().last_resident_bytes());
    CHECK_FALSE(killed.manifest.death().oom_killed());

    for (const auto& [command, text] :
         {std::pair{"crash\n", "killed by SIGABRT"}, {"fail\n", "exited with status 7"}}) {
      grower = std::make_unique<Target>(with_probe({"./" + name}));
      agent.read_until("watching pid " + grower->id());
      grower->send(command);
      const WrittenBundle bundle = await_bundle(agent);
      CHECK(bundle.manifest.cause().text() == text);
      CHECK(bundle.pids == std::vector{grower->pid()});
      CHECK(bundle.profile("heap").under("leak_sessions").total() == 0);
    }

    grower = std::make_unique<Target>(Arguments{"./" + name});
    agent.read_until("watching pid " + grower->id());
    grower->signal(SIGTERM);
    agent.read_until("killed by SIGTERM; it had no probe, so it leaves no bundle");
    CHECK(names_in("kept").size() == 3);
  }

  TEST_CASE("on a full disk serve starts, and a death's bundle waits for room") {
    SKIP_UNLESS(is_root(), "root");
    const Target grower{with_probe({target("grower")})};
    Child agent{with_messages({"unshare", "--mount", "sh", "-c", R"(
        mkdir kept; mount -t tmpfs -o size=256k none kept; cat /dev/zero >kept/ballast
        exec "$0" serve $1 --socket agent.sock --dir kept --skip block)",
                               profpack(), grower.id()})};
    agent.read_until("watching pid");
    grower.signal(SIGKILL);
    agent.read_until("no bundle yet");
    const std::string inside = "/proc/" + agent.id() + "/cwd/";
    fs::remove(inside + "kept/ballast");
    agent.read_until("killed by SIGKILL: wrote ");
    const WrittenBundle bundle{inside + agent.read_until(".tar.gz")};
    CHECK(bundle["heap"].status == "ok");
    CHECK_FALSE(bundle.entries.contains("block"));
  }

  TEST_CASE("a stop by SIGTERM is routine, and is recorded even if no profile is wanted of it") {
    const Target grower{with_probe({target("grower")})};
    Watcher agent{{grower.id(), "--only", "cpu"}};
    grower.signal(SIGTERM);
    const WrittenBundle bundle = await_bundle(agent);
    CHECK(bundle.manifest.cause().kind() == "exit");
    CHECK(bundle.entries.empty());
  }

  TEST_CASE("a status that cannot be known is not guessed") {
    Target grower{with_probe({target("grower")})};
    Agent agent{{grower.id(), "--dir", "kept"}, {.refused_syscalls = {SYS_pidfd_open}}};
    agent.read_until("watching pid");
    agent.signal(SIGSTOP);
    wait_until("the stop", [&] {
      const auto process = Process::open(agent.pid());
      return std::ranges::all_of(process->threads(), [&](pid_t tid) {
        return process->thread_stat(tid).value_or(TaskStat{}).state == 'T';
      });
    });
    CHECK(grower.finish().status == 0);
    agent.signal(SIGCONT);
    const WrittenBundle bundle = await_bundle(agent);
    CHECK(bundle["heap"].status == "ok");
    CHECK_FALSE(bundle.manifest.death().has_exit_status());
    CHECK_FALSE(bundle.manifest.death().has_signal());
  }

  TEST_CASE("a percentage is of the cgroup's limit, and the OOM killer is named") {
    SKIP_UNLESS(!SmallCgroup::place().empty(), "a writable version 1 memory cgroup");
    const SmallCgroup cgroup;
    Target grower{cgroup.holding(with_probe({target("grower")}))};
    Watcher agent{{grower.id(), "--when", "rss>50%", "--cpu", "0"}};
    grower.command("rss");
    CHECK(await_bundle(agent).manifest.cause().text().starts_with("rss>50% (at "));
    grower.send("swell\n");
    const WrittenBundle bundle = await_bundle(agent);
    CHECK(bundle.manifest.death().oom_killed());
    CHECK(bundle.manifest.death().memory_limit_bytes() == SmallCgroup::kLimit);
    CHECK(bundle.profile("heap").under("leak_sessions").total() > SmallCgroup::kLimit / 2);
  }

  TEST_CASE("a percentage of no known limit says so") {
    SKIP_UNLESS(!SmallCgroup::place().empty(), "a writable version 1 memory cgroup");
    // What lies over the target's mount is not its cgroup's, and must not be waited for either.
    const std::string decoy = each_of(
        {"umount cg", "mkfifo fifo; for file in cg/memory.*; do mount --bind fifo $file; done",
         "mount -t tmpfs tmpfs cg; echo 99999999 >cg/memory.limit_in_bytes"});
    Containers containers{decoy, "rss>0.001%"};
    containers.grower.command("rss");
    CHECK_CONTAINS(await_bundle(containers.agent).manifest.cause().text(),
                   "of the machine's memory");
  }

  TEST_CASE("from another cgroup namespace, the limit and the OOM killer are still seen") {
    SKIP_UNLESS(!SmallCgroup::place().empty(), "a writable version 1 memory cgroup");
    Containers containers{"true", "rss>50%"};
    containers.grower.command("rss");
    CHECK(await_bundle(containers.agent).manifest.cause().text().ends_with("%)"));
    containers.grower.send("swell\n");
    const WrittenBundle bundle = await_bundle(containers.agent);
    CHECK(bundle.manifest.death().oom_killed());
    CHECK(bundle.manifest.death().memory_limit_bytes() == SmallCgroup::kLimit);
  }

  TEST_CASE("a worker that the OOM killer takes leaves a bundle too") {
    SKIP_UNLESS(!SmallCgroup::place().empty(), "a writable version 1 memory cgroup");
    const SmallCgroup cgroup;
    Target grower{cgroup.holding(with_probe({target("grower")}))};
    grower.send("worker\n");
    grower.read_until("worker ");
    const pid_t worker = std::stoi(grower.read_until("\n"));
    wait_until("the worker's stop",
               [&] { return Process::open(worker)->stat().value_or(TaskStat{}).state == 'T'; });
    Watcher agent{{grower.id()}};
    kill(worker, SIGCONT);
    const WrittenBundle bundle = await_bundle(agent);
    CHECK_CONTAINS(bundle.manifest.cause().text(), "pid " + std::to_string(worker));
    CHECK(bundle.profile("heap").where("pid", std::to_string(worker)).total() >
          SmallCgroup::kLimit / 2);
  }
}

}  // namespace
}  // namespace profpack::test
