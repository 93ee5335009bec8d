#include <sys/ptrace.h>

#include "collectors/linux/process.h"
#include "fixtures.h"
#include "shell.h"

namespace profpack::test::inject {
namespace {

// Only says "ready" and waits, with no libc.
constexpr auto kBareProgram = R"(
  .globl _start
_start:
  mov $4, %eax; mov $1, %ebx; mov $text, %ecx; mov $6, %edx; int $0x80
  mov $29, %eax; int $0x80
text: .ascii "ready\n"
)";

void build_bare(const std::string& flags) {
  shell(std::string{"cat >bare.s <<'END'"} + kBareProgram +
        "END\ncc -nostdlib -no-pie bare.s -o bare " + flags);
}

}  // namespace

TEST_SUITE_BEGIN("inject-refusals");

TEST_CASE("nothing is injected without the flag, but the remedy and doctor tell of it") {
  const Target program{{target("leaker")}};
  const std::string before = maps_of(program);
  CHECK_CONTAINS(capture(program)["heap"].remedy, "--inject");
  CHECK_CONTAINS(run({profpack(), "doctor", program.id()}).out, "--inject      would work");
  for (const Arguments& wrong :
       {Arguments{"--stay"}, {"--inject=maybe"}, {"--inject", "--no-stop"}, {"--heap-rate", "1"}}) {
    CHECK(run(Arguments{profpack(), "capture", program.id()} + wrong).status == 2);
  }
  CHECK(maps_of(program) == before);
}

TEST_CASE("a program that cannot take the probe is refused, with the reason") {
  SUBCASE("static") {
    build_bare("-static");
    const Target bare{{"./bare"}};
    CHECK_CONTAINS(refusal(bare), "statically linked");
    CHECK_CONTAINS(run({profpack(), "doctor", bare.id()}).out,
                   "refused    it is statically linked");
  }
  SUBCASE("32-bit") {
    build_bare("-m32 -static");
    CHECK_CONTAINS(refusal(Target{{"./bare"}}), "another architecture");
  }
  SUBCASE("another libc") {
    shell("echo 'void malloc() {}' | cc -w -xc - -shared -nostdlib -o libother.so");
    build_bare("-Wl,--no-as-needed ./libother.so");
    CHECK_CONTAINS(refusal(Target{{"./bare"}}), "another libc");
  }
  SUBCASE("an old glibc") {
    shell("echo 'void gnu_get_libc_version() {}' | cc -xc - -shared -nostdlib -o libold.so");
    build_bare("-Wl,--no-as-needed ./libold.so");
    CHECK_CONTAINS(refusal(Target{{"./bare"}}), "older than 2.28");
  }
  SUBCASE("too few descriptors") {
    CHECK_CONTAINS(refusal(Target{{target("leaker")}, {.limits = {{RLIMIT_NOFILE, 4}}}}),
                   "prlimit --nofile");
  }
  SUBCASE("a small limit on file size") {
    CHECK_CONTAINS(refusal(Target{{target("leaker")}, {.limits = {{RLIMIT_FSIZE, 4096}}}}),
                   "file size");
  }
}

TEST_CASE("a process that is stopped or traced is refused, and stays so") {
  const Target program{{target("leaker")}};
  const auto process = Process::open(program.pid());
  const auto is_stopped = [&] { return process->stat().value_or(TaskStat{}).state == 'T'; };
  program.signal(SIGSTOP);
  wait_until("the stop", is_stopped);
  CHECK_CONTAINS(refusal(program), "it is stopped");
  CHECK(is_stopped());
  program.signal(SIGCONT);
  REQUIRE(ptrace(PTRACE_SEIZE, program.pid(), nullptr, nullptr) == 0);
  CHECK_CONTAINS(refusal(program), "under a debugger");
}

TEST_CASE("a seccomp filter takes --inject=force") {
  const Target program{{target("leaker")}, {.refused_syscalls = {SYS_perf_event_open}}};
  const std::string reason = refusal(program);
  CHECK_CONTAINS(reason, "Docker");
  CHECK_CONTAINS(reason, "--inject=force");
  CHECK(capture(program, {"--inject=force", "--cpu", "0"})["heap"].covers == "since_attach");
}

TEST_CASE("a thread in the loader, or in the middle of a transfer, is never borrowed") {
  Target program{{target("exacting"), each_of({"loader", "write", "waitall"})}};
  await_all_asleep(program);
  CHECK_CONTAINS(refusal(program, {"--inject", "--timeout", "500ms"}), "no thread came to a point");
  program.signal(SIGUSR1);
  const Result result = program.finish();
  CHECK_MESSAGE(result.status == 0, result.err);
}

TEST_CASE("no thread is borrowed while a fork is held up") {
  Target program{{target("exacting"), "fork"}};
  program.read_until("held\n");
  await_all_asleep(program);
  CHECK_CONTAINS(refusal(program, {"--inject", "--timeout", "500ms"}), "held up in fork");
  program.signal(SIGUSR1);
  const Result result = program.finish();
  CHECK_MESSAGE(result.status == 0, result.err);
}

TEST_SUITE_END();

}  // namespace profpack::test::inject
