// Seccomp filters that were there before the probe, as a service manager's or a container's are.
#include <fcntl.h>
#include <seccomp.h>

#include <algorithm>
#include <memory>
#include <set>
#include <sstream>

#include "collectors/base/units.h"
#include "collectors/linux/process.h"
#include "comparison.h"
#include "repeats.h"

namespace profpack::test {
namespace {

using Names = std::set<std::string>;

const Confinement kNoPerf{.refused_syscalls = {SYS_perf_event_open}};

Arguments confined(const std::string& mode, const Names& calls, const Arguments& command) {
  return Arguments{target("confine"), mode} + Arguments{calls.begin(), calls.end()} +
         Arguments{"--"} + command;
}

// As a user adds it to a service.
Arguments preloaded(const Arguments& command) {
  return Arguments{"env", "LD_PRELOAD=" + probe_library()} + command;
}

Arguments service(const std::string& kind = "") { return {target("scenes"), "serves", kind}; }

Names every_call() {
  Names names;
  for (int number = 0; number < 512; ++number) {
    const std::unique_ptr<char, decltype(&free)> name{
        seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number), free};
    if (name) names.insert(name.get());
  }
  return names;
}

// With the sets that it includes.
Names systemd_set(const std::string& name) {
  const Result result = run({"systemd-analyze", "syscall-filter", name});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  Names calls;
  std::istringstream lines{result.out};
  for (std::string line; std::getline(lines, line);) {
    const std::string word{trimmed(line)};
    if (word.empty() || word == name || word.starts_with('#')) continue;
    calls.merge(word.starts_with('@') ? systemd_set(word) : Names{word});
  }
  return calls;
}

Names system_service_without(const Arguments& sets) {
  Names calls = systemd_set("@system-service");
  for (const std::string& set : sets) {
    for (const std::string& call : systemd_set(set)) calls.erase(call);
  }
  return calls;
}

void check_has_heap_and_locks(const OpenedBundle& bundle) {
  CHECK(bundle.profile("heap").under("keep_large_block").total() == 50'000'000);
  CHECK(bundle["block"].source == "probe");
  CHECK(bundle.profile("block").under("wait_for_held_lock").total() > 0);
}

void check_has_stacks(const OpenedBundle& bundle) {
  CHECK(bundle["cpu"].source == "timer");
  CHECK(bundle.profile("cpu").under("compute").total() > 0);
}

void check_ends_well(Child& program) {
  const Result result = program.finish();
  CHECK(result.status == 0);
  CHECK(result.err == "");
}

std::string seccomp_row(const Child& program) {
  const std::string text = run({profpack(), "doctor", program.id()}).out;
  const std::string rest = text.substr(std::min(text.find("\nseccomp "), text.size() - 1) + 1);
  return rest.substr(0, rest.find('\n'));
}

}  // namespace

TEST_SUITE_BEGIN("harmless-filters");

TEST_CASE("a program runs to its end under a filter that kills for any one call not its own") {
  const std::string kind = each_of({"alone", "with a thread and a child"});
  Names calls = is_long_form() ? every_call() : calls_of_the_probe();
  calls.erase("clone");  // by which the probe tries the others
  int tried = 0;
  for (const std::string& call : calls) {
    if (run(confined("kill-for", {call}, Arguments{"env"} + service(kind))).status != 0) continue;
    CAPTURE(call);
    ++tried;
    Target program{confined("kill-for", {call}, preloaded(service(kind))),
                   {.limits = {{RLIMIT_CORE, RLIM_INFINITY}}}};
    const OpenedBundle bundle = capture(program, {"--cpu", "30ms"}, kNoPerf);
    CHECK(bundle.profile("heap").under("keep_large_block").total() == 50'000'000);
    check_ends_well(program);
    CHECK(files_here().empty());
  }
  CHECK(tried > 12);
}

TEST_CASE("systemd's usual sets cost only what they forbid, and that is said") {
  const std::string set = each_of({"@privileged", "@ipc", "@timer"});
  Target program{confined("kill-for-all-but", system_service_without({"@resources", set}),
                          preloaded(service()))};
  const OpenedBundle bundle = capture(program, {"--cpu", "300ms"}, kNoPerf);
  check_has_heap_and_locks(bundle);
  if (set == "@timer") {
    CHECK(bundle["cpu"].status == "partial");
    CHECK_CONTAINS(bundle["cpu"].reason, "a seccomp filter forbids the probe's timers");
    CHECK_CONTAINS(seccomp_row(program), "the probe's timers");
  } else {
    check_has_stacks(bundle);
    CHECK(contains(bundle.notes, "a seccomp filter costs") == (set == "@ipc"));
    CHECK_CONTAINS(seccomp_row(program), set == "@ipc" ? "allow it memfd_create" : "no cost");
  }
  check_ends_well(program);
}

TEST_CASE("without memfd_create an ordinary user gets the region too, and it grows") {
  const Confinement user{.as_ordinary_user = true};
  Target program{confined("kill-for", {"memfd_create"}, probed({"keeps_blocks"})), user};
  CHECK(capture(program, {"--only", "heap"}, user)
            .profile("heap")
            .under("keep_many_blocks")
            .total() == 24 * 50'000);
}

TEST_CASE("a filter that only fails calls, as Docker's does, costs nothing, even after a death") {
  Target program{confined("fail-for", {"perf_event_open", "ptrace", "unshare", "bpf"},
                          Arguments{profpack(), "run", "-o", "b.tar", "--"} + service())};
  const auto pid = static_cast<pid_t>(program.fact("pid"));
  wait_until("some work", [&] { return cpu_ns_of(pid) > 300e6; });
  kill(pid, SIGKILL);
  CHECK(program.finish().status == -SIGKILL);
  const OpenedBundle bundle = OpenedBundle::from_file("b.tar");
  check_has_heap_and_locks(bundle);
  check_has_stacks(bundle);
}

TEST_CASE("with no right to make a child, or told not to, the probe has the loader's calls only") {
  Target program{
      each_of({"fails", "is told"}) == "fails"
          ? confined("fail-for", {"clone"}, preloaded(service("alone")))
          : confined("kill-for", {"clone", "madvise", "memfd_create", "prctl"},
                     Arguments{"env", "PROFPACK_PROBE=sandboxed=1"} + preloaded(service("alone")))};
  const OpenedBundle bundle = capture(program, {"--cpu", "30ms"}, kNoPerf);
  CHECK(bundle.profile("heap").under("keep_large_block").total() == 50'000'000);
  CHECK_CONTAINS(bundle["heap"].reason, "seccomp filter");
  check_ends_well(program);
}

TEST_CASE("the trial leaves no child, and descendants do not repeat it") {
  const Arguments family{"sh", "-c", R"(env true; sh -c 'exec "$0" looks_for_children' "$0"; exit)",
                         target("scenes")};
  const Result result = run(Arguments{"strace", "-fqq", "-e", "clone", "-o", "trace"} +
                            confined("fail-for", {"bpf"}, preloaded(family)));
  CHECK_MESSAGE(result.status == 0, result.err);
  std::istringstream lines{read_file_at(AT_FDCWD, "trace").value_or("")};
  int trials = 0;
  for (std::string line; std::getline(lines, line);)
    trials += contains(line, "flags=CLONE_VFORK") ? 1 : 0;
  CHECK(trials == 1);

  const Arguments first{target("scenes"), "looks_for_children"};
  const Result without = run(confined("kill-for", {"timer_create", "socket"}, first));
  CHECK(run(confined("kill-for", {"timer_create", "socket"}, preloaded(first))).out == without.out);
}

TEST_CASE("a program's own filter reaches what it executes, with no setting for that") {
  // This filter would kill for a trial.
  Target program{preloaded(confined("kill-for", {"clone", "timer_create"}, service("alone")))};
  const OpenedBundle bundle = capture(program, {"--cpu", "30ms"}, kNoPerf);
  CHECK(bundle["heap"].status == "ok");
  CHECK_CONTAINS(bundle["cpu"].reason, "seccomp filter");
  check_ends_well(program);
}

TEST_CASE("the trial does not use up a new pid namespace") {
  SKIP_UNLESS(is_root(), "root");
  const Arguments shell{"sh", "-c", "sh -c 'echo $$'; exit"};
  const Result result =
      run(confined("fail-for", {"bpf"}, Arguments{"unshare", "--pid"} + preloaded(shell)));
  CHECK(result.out == "1\n");
}

TEST_CASE("under a filter that was added by an inline call, a capture asks nothing of the probe") {
  Target program{probed({"confines_itself_unseen"})};
  const OpenedBundle bundle = capture(program, {"--cpu", "100ms"}, kNoPerf);
  CHECK_CONTAINS(bundle["cpu"].reason, "could not read");
  CHECK(program.finish().status == 0);
}

TEST_SUITE_END();

}  // namespace profpack::test
