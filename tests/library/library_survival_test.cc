// The host goes on as if the sidecar were not there, and leaves nothing behind.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "agent.h"
#include "collectors/linux/process.h"
#include "library_host.h"

namespace profpack::test {
namespace {

std::string proc_file(pid_t pid, const std::string& name) {
  return contents_of_file(fmt::format("/proc/{}/{}", pid, name));
}

pid_t parent_of(pid_t pid) { return Process::open(pid)->stat().value_or(TaskStat{}).parent; }

TEST_SUITE_BEGIN("library");

TEST_CASE("the sidecar never shows in the host's wait, nor raises SIGCHLD") {
  const std::string kind = each_of({"ordinary", "subreaper", "pid 1"});
  SKIP_UNLESS(kind != "pid 1" || run({"unshare", "-pf", "--mount-proc", "true"}).status == 0,
              "root, for a pid namespace");
  LibraryHost host{kind == "pid 1" ? Arguments{"unshare", "-pf", "--mount-proc", "--kill-child"}
                                   : Arguments{}};
  if (kind == "subreaper") host.must("subreaper");
  host.must(fmt::format("catch {}", SIGCHLD));
  const auto find_sidecar = [&] {
    if (kind != "pid 1") return host.sidecar();
    std::vector<pid_t> all = sidecars_of(1);
    std::erase_if(all,
                  [&](pid_t pid) { return parent_of(parent_of(parent_of(pid))) != host.pid(); });
    REQUIRE(all.size() == 1);
    return all.front();
  };

  host.must("bundle with-children");
  CHECK(OpenedBundle::from_file("out").pids.size() == 1);
  CHECK(host.must("wait") == "no child");
  const pid_t first = find_sidecar();
  kill(first, SIGKILL);
  await_end(first);
  CHECK(host.must("wait") == "no child");
  host.must("lookup heap");
  CHECK(host.must("wait") == "no child");
  CHECK(host.must("caught") == "0");

  const pid_t second = find_sidecar();
  const pid_t keeper = parent_of(second);
  CHECK(host.finish().status == 0);
  await_end(second);
  if (kind != "ordinary") await_end(keeper);
}

TEST_CASE("the sidecar inherits no descriptor, mask, secret or probe, and is the host's ptracer") {
  const bool is_old_kernel = each_of({"close_range", "without it"}) != "close_range";
  const Confinement kernel{.refused_syscalls = is_old_kernel
                                                   ? std::vector{SYS_close_range, SYS_pidfd_open}
                                                   : std::vector<int>{},
                           .limits = {{RLIMIT_NOFILE, 1024}}};
  LibraryHost host{{"SECRET=hush", "LD_PRELOAD=" + probe_library(), "env", "--block-signal=USR1",
                    "--ignore-signal=CHLD"},
                   kernel};
  host.must("reuse-descriptors");
  host.must("lookup heap");
  const pid_t sidecar = host.sidecar();
  CHECK(host.must("ptracer") == std::to_string(sidecar));
  CHECK_FALSE(contains(proc_file(sidecar, "maps"), "probe"));
  CHECK_FALSE(contains(proc_file(sidecar, "environ"), "hush"));
  CHECK_CONTAINS(proc_file(sidecar, "status"), "SigBlk:\t0000000000000000");
  CHECK(fs::read_symlink(fmt::format("/proc/{}/cwd", sidecar)) == "/");
  for (const int fd : list_numbers_at(AT_FDCWD, fmt::format("/proc/{}/fd", sidecar))) {
    const std::string file =
        read_link_at(AT_FDCWD, fmt::format("/proc/{}/fd/{}", sidecar, fd)).value_or("");
    CHECK_FALSE(file.ends_with("reused"));
    if (fd <= STDERR_FILENO) CHECK(file == "/dev/null");
  }
  host.finish();
  await_end(sidecar);
}

TEST_CASE("a signal to the host's process group does not reach the sidecar") {
  LibraryHost host;
  host.must(fmt::format("catch {}", SIGQUIT));
  host.begin("cpu");
  const pid_t sidecar = host.sidecar();
  kill(-host.pid(), SIGQUIT);
  host.must("end");
  CHECK(host.must("caught") == "1");
  CHECK(host.sidecar() == sidecar);
}

TEST_CASE("a killed sidecar fails the call under way, and the next gets a new one") {
  LibraryHost host;
  host.must("heap-rate 1");
  host.must("keep");
  host.must("profiler -cpu-profile=c -heap-profile=h -pprof=:0");
  host.must("start");
  host.begin("trace");
  host.kill_sidecar();
  CHECK(host.ask("end").starts_with("error 5 the sidecar died"));
  CHECK(host.ask("write") == "error 5 the cpu profile so far was lost with a sidecar that died");
  CHECK(profile_in("h-00000.pprof").under("keep_block").total() == 70'001);
  CHECK(get_url("http://" + host.must("address") + "/debug/pprof/").status == 200);
  host.must("write");
  CHECK(profile_in("c-00001.pprof").duration_ns > 0);
  CHECK(host.finish().status == 0);
}

TEST_CASE("a sidecar that is missing or broken is an error, and rates work without it") {
  const std::string program = each_of({"/nowhere/profpack", "/bin/false"});
  LibraryHost host{{"PROFPACK_SIDECAR=" + program}};
  host.must(fmt::format("catch {}", SIGCHLD));
  const std::string answer = host.ask("lookup heap");
  CHECK_CONTAINS(answer, program == "/bin/false"
                             ? "error 5 the sidecar ended as soon as it started"
                             : "error 5 cannot run the sidecar /nowhere/profpack: No such file");
  host.must("heap-rate 1");
  host.must("profiler -pprof=:0");
  CHECK(host.ask("start").starts_with("error 5"));
  CHECK(host.must("wait") == "no child");
  CHECK(host.must("caught") == "0");
  CHECK(host.finish().status == 0);
}

TEST_CASE("a forked child has a sidecar and files of its own, and leaves its parent's alone") {
  LibraryHost host;
  host.must("heap-rate 1");
  host.must("profiler -cpu-profile=c -heap-profile=h -profile-interval-s=3600");
  host.must("start");
  host.must("record heap recorded");
  host.begin("trace");

  const pid_t child = std::stoi(host.must("fork"));
  host.must("keep");
  host.must("start");
  host.must("write");
  const std::vector<pid_t> sidecars = sidecars_of(child);
  REQUIRE(sidecars.size() == 1);
  CHECK(host.must("exit") == "0");
  await_end(sidecars.front());
  CHECK(profile_in(fmt::format("h-{}-00000.pprof", child)).under("keep_block").total() == 70'001);
  CHECK_FALSE(fs::exists("recorded"));

  host.must("end");
  host.must("write");
  CHECK(profile_in("h-00000.pprof").under("keep_block").total() == 0);
  host.must("stop");
  CHECK(fs::exists("recorded"));
}

TEST_CASE("a forked child dies of a signal that its parent stops on") {
  LibraryHost host;
  host.must("profiler");
  host.must(fmt::format("stop-on {} exit", SIGTERM));
  host.must("fork");
  CHECK(host.must(fmt::format("raise {}", SIGTERM)) == std::to_string(-SIGTERM));
  CHECK(host.finish().status == 0);
}

TEST_CASE("the sidecar ends with a host that goes in mid-capture") {
  const std::string end = each_of({"exit", "killed", "exec"});
  LibraryHost host;
  host.must("spin");
  host.must("profiler -pprof=:0");
  host.must("start");
  const std::string address = host.must("address");
  host.begin("all");
  const pid_t sidecar = host.sidecar();
  if (end == "exec") {
    host.must("exec");
    host.must("profiler -pprof=" + address);
    host.must("start");
    await_end(sidecar);
  }
  if (end == "exit") host.send("exit\n");
  if (end == "killed") host.signal(SIGKILL);
  CHECK(host.finish().status == (end == "killed" ? -SIGKILL : 0));
  wait_until("no sidecar to be left", [&] { return sidecars_of(host.pid()).empty(); });
}

TEST_CASE("a host that closes all descriptors keeps its recording, and its new files") {
  LibraryHost host;
  host.must("heap-rate 1");
  host.must("profiler -cpu-profile=c -heap-profile=h");
  host.must("start");
  host.begin("trace");
  const pid_t sidecar = host.sidecar();
  host.must("reuse-descriptors");
  CHECK(host.ask("end").starts_with("error 1 the program closed the call's descriptor"));
  host.must("keep");
  host.must("write");
  CHECK(host.sidecar() == sidecar);
  CHECK(profile_in("h-00000.pprof").under("keep_block").total() == 70'001);
  CHECK(host.must("descriptors") == "16");
  CHECK(fs::file_size("reused") == 0);
}

TEST_CASE("the sidecar answers nobody but its host") {
  LibraryHost host;
  host.must("lookup heap");
  const std::string link = fs::read_symlink(fmt::format("/proc/{}/fd/3", host.sidecar()));
  const std::string inode = link.substr(link.find('[') + 1, link.size() - link.find('[') - 2);
  const std::string sockets = contents_of_file("/proc/net/unix");
  const std::size_t row = sockets.find(" " + inode + " @");
  REQUIRE(row != std::string::npos);
  const std::size_t start = sockets.find('@', row) + 1;
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t size =
      sockets.copy(&address.sun_path[1], sockets.find('\n', start) - start, start);

  const UniqueFd stranger{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  if (stranger.get() < 0) throw_errno("socket");
  REQUIRE(connect(stranger.get(), reinterpret_cast<sockaddr*>(&address),
                  static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + size)) == 0);
  char greeting = 0;
  CHECK(read(stranger.get(), &greeting, 1) == 0);
  CHECK(run({profpack(), "sidecar", host.id()}).status == 2);
}

TEST_CASE("a host that drops root keeps its sidecar, but not root's files") {
  SKIP_UNLESS(is_root(), "root");
  LibraryHost host;
  fs::create_directory("roots");
  host.must("profiler -heap-profile=h");
  host.must("start");
  host.must("setuid");
  host.must("write");
  CHECK(profile_in("h-00000.pprof").types.back() == "inuse_space/bytes");
  CHECK(host.ask("record heap roots/h").starts_with("error 6"));
}

TEST_CASE("a host that may not be inspected is told what to do") {
  LibraryHost host{{}, {.as_ordinary_user = true}};
  host.must("undumpable");
  const std::string answer = host.ask("lookup heap");
  CHECK(answer.starts_with("error 4"));
  CHECK_CONTAINS(answer, "PR_SET_DUMPABLE");
}

TEST_SUITE_END();

}  // namespace
}  // namespace profpack::test
