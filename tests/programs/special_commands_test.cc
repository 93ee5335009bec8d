// Commands that the probe cannot enter, or that leave it little room, run unharmed under `run`.
#include <fcntl.h>
#include <sys/statvfs.h>

#include <algorithm>

#include "collectors/base/text.h"
#include "repeats.h"
#include "shell.h"

namespace profpack::test {
namespace {

const Confinement kUser{.as_ordinary_user = true};

Arguments under_run(const Arguments& command, const Arguments& options = {}) {
  return Arguments{profpack(), "run", "-o", "b.tar", "--force", "--quiet", "--heap-rate", "1"} +
         options + Arguments{"--"} + command;
}

OpenedBundle written() { return OpenedBundle::from_file("b.tar"); }

void check_same(const Result& profiled, const Result& plain) {
  CHECK(profiled.status == plain.status);
  CHECK(profiled.out == plain.out);
  CHECK(profiled.err == plain.err);
}

// Even under --quiet, profpack says that it got no profile at all.
Result without_failure_line(Result profiled) {
  const auto is_profile = [](const auto& file) { return file.first.starts_with("profiles/"); };
  if (std::ranges::any_of(written().files, is_profile)) return profiled;
  CHECK(profiled.err.starts_with("profpack: b.tar: no profile could be collected"));
  profiled.err.erase(0, profiled.err.find('\n') + 1);
  return profiled;
}

bool can_make_setuid() {
  struct statvfs stage{};
  return is_root() && statvfs("/tmp", &stage) == 0 && (stage.f_flag & ST_NOSUID) == 0;
}

// To a user that no test runs as, and that owns nothing.
void make_setuid_copy() {
  shell("install -o 64035 -m 4755 " + target("demanding") + " privileged");
}

bool dumps_core_here() {
  rlimit limit{};
  return getrlimit(RLIMIT_CORE, &limit) == 0 && limit.rlim_max == RLIM_INFINITY &&
         read_file_at(AT_FDCWD, "/proc/sys/kernel/core_pattern").value_or("").starts_with("core");
}

}  // namespace

TEST_SUITE_BEGIN("special");

TEST_CASE(
    "a static or sanitizer-built command runs the same, and the bundle says what is missing") {
  const std::string kind = each_of({"static", "address", "thread", "leak", "undefined"});
  const Arguments command{target("busy-" + kind), "brief"};
  check_same(run(under_run(command)), {.status = 0});
  CHECK(written()["heap"].status == "unavailable");
  CHECK_CONTAINS(written()["heap"].reason, kind == "static" ? "static" : "sanitizer");
}

TEST_CASE("a setuid command gains its user, and the bundle says what is missing") {
  SKIP_UNLESS(can_make_setuid(), "root, and setuid programs in /tmp");
  make_setuid_copy();
  const std::string source = each_of({"perf-user", "timer", "ptrace"});
  check_same(without_failure_line(
                 run(under_run({"./privileged", "user"}, {"--cpu-source", source}), kUser)),
             {.status = 0, .out = "user 64035\n"});
  CHECK(written()["heap"].status == "unavailable");
  CHECK_CONTAINS(written()["heap"].reason, "setuid");
}

// The kernel withholds the new user from a thread that is traced at the moment of its exec.
TEST_CASE("a script's setuid commands all gain their user, where sampling needs ptrace") {
  SKIP_UNLESS(can_make_setuid(), "root, and setuid programs in /tmp");
  make_setuid_copy();
  const std::string script = "for round in $(seq " + std::to_string(repeats(50, 3000)) +
                             "); do ./privileged user; done | sort -u";
  const Arguments options{"--cpu-source", each_of({"timer", "ptrace"}), "--cpu-hz", "5000"};
  CHECK(run(under_run({"bash", "-c", script}, options), kUser).out == "user 64035\n");
}

TEST_CASE("a command that calls mlockall locks only a little more, and has its heap profile") {
  const auto locked_kib = [](const Arguments& command, const Confinement& confinement) {
    const Target program{command, confinement};
    const auto status = read_file_at(AT_FDCWD, "/proc/" + program.id() + "/status");
    return number_after(status.value_or(""), "VmLck:").value_or(0);
  };
  const Arguments command{target("demanding"), "mlockall"};
  const std::uint64_t plain = locked_kib(command, {});
  CHECK(plain > 0);
  CHECK(locked_kib(with_probe(command), {}) < plain + 3072);

  const Result result = run(under_run(command));
  CHECK_MESSAGE(result.status == 0, result.err);
  CHECK(written().profile("heap").under("allocate_much").total("inuse_objects") == 20'000);
}

TEST_CASE("a command that crashes dumps its own core, of about its usual size") {
  SKIP_UNLESS(dumps_core_here(), "core dumps in the current folder");
  const Confinement dumping{.limits = {{RLIMIT_CORE, RLIM_INFINITY}}};
  const Arguments command{target("demanding"), "crash"};
  const auto take_core_size = [] { return std::stod(shell("cat core* | wc -c; rm core*")); };
  const Result plain = run(command, dumping);
  REQUIRE(plain.status == -SIGSEGV);
  const double usual = take_core_size();

  check_same(run(under_run(command), dumping), plain);
  CHECK(shell("grep -ac " + target("demanding") + " core*") != "0\n");
  CHECK_NEAR(take_core_size(), usual, 2 << 20);
  CHECK(written().profile("heap").under("allocate_much").total("inuse_objects") == 20'000);
}

TEST_CASE("a command with a tight limit of its own runs the same") {
  const Arguments command{"prlimit",
                          each_of({"--nofile=4", "--fsize=0", "--as=16000000", "--data=4000000",
                                   "--stack=65536", "--nproc=0", "--memlock=0", "--sigpending=0"}),
                          target("demanding"), "work"};
  REQUIRE(run(command, kUser).status == 0);
  check_same(without_failure_line(run(under_run(command, {"--cpu-source", "timer"}), kUser)),
             {.status = 0});
  CHECK(written().entries.size() == 9);
}

TEST_CASE("under a tight limit that profpack shares, the command runs, or is not started") {
  const std::string limit =
      each_of({"--nofile=12", "--nofile=24", "--as=150000000", "--as=400000000", "--data=20000000",
               "--data=60000000", "--stack=131072", "--nproc=3", "--nproc=5", "--fsize=1000000"});
  // The limit on processes counts those of a whole user, so this one is no other test's.
  SKIP_UNLESS(!limit.starts_with("--nproc") || is_root(), "root, for a user of its own");
  const Result result = run(Arguments{"prlimit", limit} + under_run({target("demanding"), "user"}),
                            {.as_ordinary_user = true, .user = 64'036});
  CAPTURE(result.err);
  CHECK(result.status == (result.out.empty() ? 1 : 0));
  if (!fs::exists("b.tar")) CHECK_CONTAINS(result.err, "ulimit");
}

TEST_SUITE_END();

}  // namespace profpack::test
