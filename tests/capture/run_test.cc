#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "collectors/linux/process.h"
#include "collectors/region/region_handover.h"
#include "testing.h"

namespace profpack::test {
namespace {

Arguments under_run(const Arguments& command, const Arguments& options = {}) {
  return Arguments{profpack(), "run", "-o", "b.tar", "--force"} + options + Arguments{"--"} +
         command;
}

OpenedBundle written() { return OpenedBundle::from_file("b.tar"); }

// Each child hands over a region as the shell's fork, and another under its own name.
OpenedBundle burst_while_held_up(int children) {
  const Arguments command{
      "sh", "-c",
      "kill -STOP $PPID; for each in $(seq $0); do /bin/true & done; wait; kill -CONT $PPID",
      std::to_string(children)};
  REQUIRE(run(under_run(command, {"--only", "threadcreate"})).status == 0);
  return written();
}

}  // namespace

TEST_SUITE_BEGIN("run");

TEST_CASE("the command keeps its streams, arguments and exit status") {
  const Arguments command{"sh",    "-c", R"(cat; printf '[%s]' "$@"; echo oops >&2; exit 7)",
                          "sh",    "--", "",
                          "[a,b]", "-o"};
  const bool is_exec = each_of({"exec", "plain"}) == "exec";
  Child child{is_exec ? with_probe(command) : under_run(command)};
  child.send("input ");
  const Result result = child.finish();
  CHECK(result.status == 7);
  CHECK(result.out == "input [--][][[a,b]][-o]");
  CHECK(result.err.starts_with("oops\n"));
  CHECK(result.err.ends_with(is_exec ? "oops\n" : "\nb.tar\n"));
  CHECK(files_here().size() == (is_exec ? 0 : 1));
}

TEST_CASE("the command inherits the same signals, limits and descriptors as without profpack") {
  const Arguments wrapper{"sh", "-c", "trap '' USR1; ulimit -Sn 500; exec \"$@\" 7</dev/null",
                          "sh"};
  const Arguments report{
      "sh", "-c",
      "grep -E 'Sig(Blk|Ign)' /proc/self/status; ulimit -Sn; "
      "for fd in 3 4 5 6 7 8 9; do test -e /proc/$$/fd/$fd && echo $fd; done; true"};
  CHECK(run(wrapper + under_run(report)).out == run(wrapper + report).out);
}

TEST_CASE("a command's whole life is profiled, through exec and into its children") {
  const std::string source = each_cpu_source();
  const Result result =
      run(under_run({"env", "sh", "-c", "\"$0\" brief; exec \"$0\" brief", target("busy")}),
          host_with(source));
  REQUIRE_MESSAGE(result.status == 0, result.err);
  const OpenedBundle bundle = written();
  CHECK(bundle["cpu"].source == source);
  CHECK(bundle.pids.size() == 2);
  for (const int pid : bundle.pids) {
    CHECK_NEAR(bundle.profile("cpu").where("pid", std::to_string(pid)).under("late_work").total(),
               350e6, 150e6);
  }
  CHECK(bundle["heap"].status == "ok");
  CHECK(bundle["goroutine"].status == "unavailable");
}

TEST_CASE("a killed command leaves its heap, and profpack dies of the same signal") {
  Target child{under_run({"sh", "-c", "echo pid $$; exec \"$0\"", target("heap")},
                         {"--heap-rate", "1", "--cpu", "0"})};
  child.command("large");
  kill(static_cast<pid_t>(child.fact("pid")), SIGKILL);
  CHECK(child.finish().status == -SIGKILL);
  CHECK(written().profile("heap").under("keep_large").total() == 300'000'100);
}

TEST_CASE("even an instant exit leaves the probe's figures") {
  CHECK(run(under_run({"true"}, {"--strict", "--skip", "cpu"})).status == 0);
  CHECK(written().profile("threadcreate").where("process", "true").total() == 1);
}

TEST_CASE("a burst of short-lived children is not lost while profpack is held up") {
  const OpenedBundle bundle = burst_while_held_up(200);
  CHECK(bundle.profile("threadcreate").where("process", "true").total() == 200);
  CHECK(bundle["threadcreate"].status == "ok");
}

TEST_CASE("a burst of children that is too long for the queue is reported") {
  const OpenedBundle bundle = burst_while_held_up(300);
  CHECK(bundle.profile("threadcreate").where("process", "true").total() < 300);
  CHECK(bundle["threadcreate"].status == "partial");
  CHECK_CONTAINS(bundle["threadcreate"].reason, "short-lived ones may be missing");
}

TEST_CASE("callers that say nothing are hung up on, and keep no child out of the bundle") {
  Child child{under_run({"sh", "-c", "echo $PROFPACK_PROBE; read -r go; /bin/true; exit"},
                        {"--only", "threadcreate"})};
  child.read_until("inbox=");
  auto inbox = region::AgentAddress::of_inbox(std::stoull(child.read_until(",")));
  std::array<UniqueFd, 100> callers;
  for (UniqueFd& caller : callers) {
    caller = UniqueFd{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    REQUIRE(connect(caller.get(), inbox.get(), inbox.size()) == 0);
  }
  const auto is_hung_up = [](const UniqueFd& caller) {
    char byte = 0;
    return recv(caller.get(), &byte, 1, 0) == 0;
  };
  wait_until("all but 64 to be hung up on",
             [&] { return std::ranges::count_if(callers, is_hung_up) >= 100 - 64; });
  child.send("go\n");
  CHECK(child.finish().status == 0);
  CHECK(written().profile("threadcreate").where("process", "true").total() == 1);
}

TEST_CASE("a signal reaches the command once, whether it is sent to profpack or to the group") {
  const bool to_group = each_of({"group", "profpack"}) == "group";
  Target child{under_run({target("signal_counter")})};
  for (int count = 0; count < 3; ++count) kill(to_group ? -child.pid() : child.pid(), SIGRTMIN);
  child.signal(SIGRTMIN + 1);
  CHECK(child.finish().status == 3);
}

TEST_CASE("the command has the terminal, and Ctrl-C ends it and still gives a bundle") {
  Child child{under_run({"sh", "-c", "test -t 0 && test -t 1 && exec sed s/where/on_a_terminal/"}),
              {.on_terminal = true}};
  child.send("where\n");  // only the last program answers, so no signal comes during an exec
  child.read_until("on_a_terminal");
  child.send("\x03");
  CHECK(child.finish().status == -SIGINT);
  CHECK(written()["threadcreate"].status == "ok");
}

TEST_CASE("job control stops and continues both") {
  Target child{under_run({target("heap")})};
  child.signal(SIGTSTP);
  int status = 0;
  wait_until("the stop", [&] { return waitpid(child.pid(), &status, WUNTRACED | WNOHANG) > 0; });
  CHECK(WSTOPSIG(status) == SIGTSTP);
  child.signal(SIGCONT);
  child.command("nothing");
  CHECK(child.finish().status == 0);
}

TEST_CASE("a command that stops itself on a terminal gives the shell its prompt back") {
  Child child{under_run({"sh", "-c", "kill -STOP $$; echo resumed"}), {.on_terminal = true}};
  wait_until("the stop", [&] { return waitpid(child.pid(), nullptr, WUNTRACED | WNOHANG) > 0; });
  kill(-child.pid(), SIGCONT);
  child.read_until("resumed");
  child.read_until("b.tar");
  CHECK(written()["heap"].status == "ok");
}

TEST_CASE("--timeout writes the bundle early, and the command runs on") {
  Target child{under_run({target("heap")}, {"--timeout", "200ms"})};
  wait_until("the bundle", [] { return fs::exists("b.tar"); });
  CHECK(written().is_cancelled);
  child.command("large");
  CHECK(child.finish().status == 0);
}

TEST_CASE("the command outlives a killed profpack") {
  Target child{under_run({target("heap")})};
  child.signal(SIGKILL);
  wait_until("profpack's end", [&] { return Process::open(child.pid())->has_ended(); });
  child.command("fork");
  CHECK(child.fact("child") > 0);
}

TEST_CASE("a command that cannot start gives a shell's status and no bundle") {
  const Result missing = run(under_run({"./no-such-command"}));
  CHECK(missing.status == 127);
  CHECK_CONTAINS(missing.err, "cannot run ./no-such-command");
  CHECK(run(with_probe({"/dev/null"})).status == 126);
  CHECK(files_here().empty());
}

TEST_CASE("an unwritable place is refused before the command starts") {
  CHECK(run({profpack(), "run", "-o", "missing/b.tar", "--", "touch", "ran"}).status == 1);
  CHECK(files_here().empty());
}

TEST_CASE("a static command runs, and the bundle says what is missing") {
  CHECK(run(under_run({target("busy-static"), "brief"})).status == 0);
  CHECK(written()["heap"].status == "unavailable");
  CHECK_CONTAINS(written()["heap"].remedy, "dynamically");
  CHECK(run(under_run({target("busy-static"), "brief"}, {"--strict"})).status == 3);
}

TEST_SUITE_END();

}  // namespace profpack::test
