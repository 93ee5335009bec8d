// The probe's crash handler: it names the crash, and the process ends as it would without it.
#include <fcntl.h>

#include <random>
#include <thread>

#include "caught.h"
#include "collectors/linux/process.h"
#include "repeats.h"
#include "shell.h"

namespace profpack::test {
namespace {

// The probe's own limit is under 2 s. The rest is for a loaded machine.
constexpr Duration kLongestDeath = 10s;

Arguments dying(const std::string& kind) { return {target("dying"), kind}; }

OpenedBundle check_same_end(const Arguments& command, const Confinement& host = {}) {
  const Result plain = run(command, host);
  REQUIRE(plain.status < 0);
  CHECK(run(with_probe(command), host).status == plain.status);
  const Result watched = run(under_plain_run(command), host);
  CHECK_MESSAGE(watched.status == plain.status, watched.err);
  return OpenedBundle::from_file("b.tar");
}

bool dumps_core_here() {
  rlimit limit{};
  return getrlimit(RLIMIT_CORE, &limit) == 0 && limit.rlim_max == RLIM_INFINITY &&
         read_file_at(AT_FDCWD, "/proc/sys/kernel/core_pattern").value_or("").starts_with("core");
}

// The signal, and the function and line of each frame of each thread.
std::string gdb_on_core() {
  return shell(
      "gdb -batch -nx -iex 'set debuginfod enabled off' -ex 'p $_siginfo.si_signo' "
      "-ex 'p $_siginfo.si_code' -ex 'p $_siginfo._sifields._sigfault.si_addr' "
      "-ex 'info symbol $pc' -ex 'thread apply all bt' " +
      target("dying") +
      " core* 2>/dev/null | grep -oE '^\\$.*|^wild_write.*|^#[0-9]+ .*(_for_ever|signal)'"
      " | sed -E 's/0x[0-9a-f]+ in //' | sort; rm core*");
}

}  // namespace

TEST_SUITE_BEGIN("crash-handler");

TEST_CASE("each signal of a crash gives the finding, every thread and the same status") {
  const std::map<std::string, std::string> texts{
      {"null_read", "in null_read: a null pointer (SIGSEGV at address 0x8)"},
      {"truncated_file", "in truncated_file: a mapped file that was truncated"},
      {"trap", "in trap: a"},
      {"division", "in division: an integer division by zero"},
      {"double_free", "in double_free: libc aborted it: free(): double free"},
      {"uncaught", "in uncaught: an uncaught exception, shop::OutOfStock (SIGABRT)"},
      {"seccomp", "in seccomp: a system call that its seccomp filter forbids (SIGSYS)"},
      {"overflow", "in overflow: a stack overflow"},
      {"thread_overflow", "in overflow: a stack overflow"},
      {"raised_again", "in null_read: a null pointer (SIGSEGV at address 0x8)"},
      {"raised_on_return", "in null_read: a null pointer (SIGSEGV at address 0x8)"},
      {"aborted_by_handler", "in null_call: a call through a null pointer"},
      {"killed_by_handler", "in read_only: a write to read-only memory"}};
  Arguments kinds;
  for (const auto& [kind, text] : texts) kinds.push_back(kind);
  const std::string kind = each_of(kinds);
  const OpenedBundle bundle = check_same_end({target("faults"), kind});
  CHECK_CONTAINS(crash_in(bundle).text(), texts.at(kind));
  const bool has_third = kind == "thread_overflow" || kind == "killed_by_handler";
  CHECK(bundle.profile("goroutine").total() == (has_third ? 4 : 3));
  CHECK(bundle["goroutine"].status == "ok");
  CHECK_CONTAINS(bundle.files.at("threads.txt"), "[crashed");
  CHECK_CONTAINS(bundle.files.at("threads.txt"), "created by");
  CHECK(bundle["heap"].status == "ok");
}

TEST_CASE("a plain run prints the crash, and show leads with it") {
  const std::string text = "crash in null_write: a null pointer";
  CHECK_CONTAINS(run(Arguments{profpack(), "run", "-o", "b.tar", "--"} + dying("null_write")).err,
                 text);
  const std::string shown = run({profpack(), "show", "b.tar"}).out;
  CHECK_CONTAINS(shown, "was killed by SIGSEGV");
  CHECK(shown.find(text) < shown.find("was killed by SIGSEGV"));
  CHECK_FALSE(contains(shown, "--core"));
}

TEST_CASE("for a crash that the probe misses, show says how to find the place") {
  check_same_end({target("faults"), "abort_handler_returns"});
  CHECK_CONTAINS(run({profpack(), "show", "b.tar"}).out, "--core");
}

TEST_CASE("running and sleeping threads are all read, also with no free descriptor") {
  const std::string kind = each_of({"among_others", "no_descriptor"});
  const OpenedBundle bundle = check_same_end(dying(kind), {.as_ordinary_user = true});
  CHECK_CONTAINS(crash_in(bundle).text(), "_write: a ");
  CHECK(bundle["goroutine"].status == "ok");
  CHECK(bundle.profile("goroutine").under("spin_for_ever").total() == 1);
  CHECK(bundle.profile("goroutine").under("sleep_for_ever").total() == 2);
  CHECK(bundle.profile("goroutine").total() == 4);
  CHECK(bundle.stops == 0);
}

TEST_CASE("a hazard changes neither the status nor the finding") {
  const std::map<std::string, std::string> texts{{"breakpoint", "in breakpoint: a breakpoint"},
                                                 {"wild_stack", "in wild_stack"},
                                                 {"two_at_once", "in null_"},
                                                 {"spoilt_loader", "(SIGABRT)"},
                                                 {"while_suspended", "(SIGBUS)"}};
  const std::string kind =
      each_of({"breakpoint", "wild_stack", "two_at_once", "spoilt_loader", "while_suspended"});
  const OpenedBundle bundle = check_same_end(dying(kind));
  CHECK_CONTAINS(crash_in(bundle).text(), texts.at(kind));
  CHECK(crash_in(bundle).crash().count() == 1);
  if (kind != "two_at_once") return;
  CHECK(bundle.profile("goroutine").total() == 2);
  CHECK(bundle["goroutine"].status == "ok");
}

TEST_CASE("an overflow is caught without the probe's timers too") {
  Target program{
      {"env", "PROFPACK_PROBE=timers=0", "LD_PRELOAD=" + probe_library(), target("dying")}};
  Watcher agent{{program.id()}};
  program.send("overflow\n");
  CHECK_CONTAINS(crash_in(await_bundle(agent)).text(), "in recurse: a stack overflow");
}

TEST_CASE("a process that may not be read has the stacks that its probe recorded") {
  const OpenedBundle bundle = check_same_end(dying("undumpable"), {.as_ordinary_user = true});
  CHECK_CONTAINS(crash_in(bundle).text(), "in null_write: a null pointer");
  CHECK_CONTAINS(evidence_of(crash_in(bundle)), "main (dying.cc:");
  CHECK(bundle["goroutine"].status == "partial");
}

TEST_CASE("the handler is invisible to the program") {
  const Result plain = run(dying("print_actions"));
  REQUIRE(plain.status == 0);
  CHECK(run(with_probe(dying("print_actions"))).out == plain.out);
}

TEST_CASE("a filter that kills for any call of the handler's leaves the status as it was") {
  for (const long call :
       {SYS_close, SYS_close_range, SYS_connect, SYS_geteuid, SYS_getpid, SYS_getppid,
        SYS_getsockopt, SYS_gettid, SYS_openat, SYS_ppoll, SYS_prctl, SYS_read, SYS_rt_sigaction,
        SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_tgsigqueueinfo, SYS_socket}) {
    CAPTURE(call);
    const Arguments command = dying("breakpoint") + Arguments{std::to_string(call)};
    CHECK(run(with_probe(command)).status == -SIGTRAP);
  }
  const Arguments deaf = dying("null_write") + Arguments{std::to_string(SYS_socket)};
  CHECK_CONTAINS(crash_in(check_same_end(deaf)).text(), "in null_write: a null pointer");
}

TEST_CASE("the first process of a pid namespace ends as it would") {
  SKIP_UNLESS(is_root(), "root");
  const Arguments init{"unshare", "--pid", "--fork"};
  for (const Arguments& command : {dying("among_others"),
                                   dying("abort"),
                                   dying("breakpoint"),
                                   {target("faults"), "seccomp"}}) {
    CAPTURE(command.back());
    CHECK(run(init + with_probe(command)).status == run(init + command).status);
  }
}

TEST_CASE("the core has the same signal, and each thread in the same place") {
  SKIP_UNLESS(dumps_core_here(), "core dumps in the current folder");
  const Confinement dumping{.limits = {{RLIMIT_CORE, RLIM_INFINITY}}};
  run(dying("among_others"), dumping);
  const std::string usual = gdb_on_core();
  CHECK_CONTAINS(usual, "0x12340000");
  CHECK_CONTAINS(usual, "spin_for_ever");
  run(under_plain_run(dying("among_others")), dumping);
  CHECK_CONTAINS(evidence_of(crash_in(OpenedBundle::from_file("b.tar"))), "its core is in ");
  CHECK(gdb_on_core() == usual);
}

TEST_CASE("a stopped agent delays death briefly, no exit overtakes it, and the crash is found") {
  Target program{with_probe({target("dying")})};
  Watcher agent{{program.id()}};
  agent.signal(SIGSTOP);
  const auto start = Clock::now();
  program.send(each_of({"exit_meanwhile", "_exit_meanwhile"}) + "\n");
  CHECK(program.finish().status == -SIGSEGV);
  CHECK(Clock::now() - start < kLongestDeath);
  agent.signal(SIGCONT);
  const WrittenBundle bundle = await_bundle(agent);
  CHECK_CONTAINS(crash_in(bundle).text(), "in null_write: a null pointer");
  CHECK(bundle["goroutine"].status == "partial");
}

TEST_CASE("whenever the agent is killed or stopped, a crash ends with its status, in time") {
  std::mt19937 random;
  Duration longest{};
  for (int round = 0; round < repeats(6, 1000); ++round) {
    CAPTURE(round);
    Target program{with_probe({target("dying")})};
    const Watcher agent{{program.id(), "--only", "thread"}};
    const auto start = Clock::now();
    program.send(round % 3 == 0 ? "abort\n" : "among_others\n");
    std::this_thread::sleep_for(1us * (random() % 15'000));
    agent.signal(round % 4 == 1 ? SIGSTOP : SIGKILL);
    CHECK(program.finish().status == (round % 3 == 0 ? -SIGABRT : -SIGSEGV));
    longest = std::max<Duration>(longest, Clock::now() - start);
    fs::remove("agent.sock");
  }
  CHECK(longest < kLongestDeath);
  if (is_long_form()) MESSAGE("the longest death took ", longest / 1ms, " ms");
}

TEST_CASE("a runtime's own handler runs as before, and the bundle has the original fault") {
  const std::string runtime = each_of({"python", "rust"});
  const Arguments command = runtime == "rust"
                                ? Arguments{target("faults-rust"), "overflow"}
                                : Arguments{"/usr/bin/python3", "-X", "faulthandler", "-c",
                                            "import ctypes; ctypes.string_at(8)"};
  const Result plain = run(command);
  const Result watched = run(under_plain_run(command));
  CHECK(watched.status == plain.status);
  CHECK_CONTAINS(watched.err, runtime == "rust" ? "has overflowed its stack"
                                                : "Fatal Python error: Segmentation fault");
  CHECK_CONTAINS(crash_in(OpenedBundle::from_file("b.tar")).text(),
                 runtime == "rust" ? "a stack overflow" : "a null pointer (SIGSEGV at address 0x");
}

TEST_SUITE_END();

}  // namespace profpack::test
