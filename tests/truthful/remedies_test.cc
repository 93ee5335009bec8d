// No remedy advises what has been done already, or what cannot help.
#include <linux/capability.h>

#include "collectors/linux/rights.h"
#include "testing.h"

namespace profpack::test {

TEST_SUITE_BEGIN("truthful-surroundings");

TEST_CASE("the capability that is advised is the one that this kernel wants, and is missing") {
  constexpr std::uint64_t kPerfmon = std::uint64_t{1} << CAP_PERFMON;
  CHECK(Rights{.user = 1000}.remedy_for_perf(true) ==
        "run as root or with CAP_PERFMON, or set kernel.perf_event_paranoid=1");
  CHECK(Rights{1000, kPerfmon, 3}.remedy_for_perf(false) ==
        "run as root or with CAP_SYS_ADMIN, or set kernel.perf_event_paranoid=2");
  CHECK_CONTAINS(Rights{.kernel_has_perfmon = false}.remedy_for_perf(true),
                 "give profpack CAP_SYS_ADMIN");
  CHECK(Rights{.user = 1000}.remedy_for_perf(false) == "run as root or with CAP_SYS_PTRACE");
  CHECK(Rights{.capabilities = kPerfmon}.remedy_for_filtered_perf() ==
        "allow perf_event_open in the seccomp profile");
}

TEST_CASE("root is not told to be root, and Yama is named only where it is in the way") {
  CHECK(Rights{}.remedy_to_trace() ==
        "give profpack CAP_SYS_PTRACE (for a container, --cap-add SYS_PTRACE)");
  CHECK_CONTAINS((Rights{.user = 1000, .ptrace_scope = 1}.remedy_to_trace()), "ptrace_scope=0");
  CHECK_CONTAINS((Rights{.capabilities = ~0UL, .ptrace_scope = 1}.remedy_to_trace()), "AppArmor");
  CHECK_CONTAINS((Rights{.capabilities = ~0UL, .ptrace_scope = 3}.remedy_to_trace()), "reboot");
}

TEST_CASE("a program that was started with the probe is not told to start with it") {
  const bool is_static = each_of({"static", "clean environment"}) == "static";
  const Target program{
      with_probe(is_static ? Arguments{target("busy-static")}
                           : Arguments{"sh", "-c", R"(env -i "$0"; exit)", target("busy")})};
  const ManifestEntry heap = capture(program)["heap"];
  CHECK_CONTAINS(heap.reason, is_static ? "it is a static program" : "lost LD_PRELOAD");
  CHECK_MESSAGE(!contains(heap.remedy, "run --exec"), heap.remedy);
}

TEST_CASE("nor is it where the holder of a lock cannot be seen") {
  Target program{with_probe({"sh", "-c", R"(env -i "$0"; exit)", target("hangs")})};
  program.command("libc");
  const ManifestEntry mutex = capture(program, {"--cpu", "500ms", "--only", "mutex"})["mutex"];
  CHECK_CONTAINS(mutex.reason, "holder could not be seen");
  CHECK_CONTAINS(mutex.remedy, "pass LD_PRELOAD on");
}

TEST_CASE("the rate that is advised is above the present one") {
  SKIP_UNLESS(is_root(), "root");
  const Result result =
      run({profpack(), "run", "--cpu-hz", "1000", "-o", "b.tar", "--", "perl", "-e",
           "fork ? wait : syscall(" + std::to_string(SYS_exit_group) + ", 0) for 1..2000"},
          {.refused_syscalls = {SYS_bpf}});  // so that whole CPUs are not sampled
  REQUIRE_MESSAGE(result.status == 0, result.err);
  CHECK_CONTAINS(OpenedBundle::from_file("b.tar")["cpu"].remedy, "--cpu-hz 10000");
}

TEST_SUITE_END();

}  // namespace profpack::test
