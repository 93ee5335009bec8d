// Real programs give the same output and exit status with everything sampled, under captures.
#include "collectors/linux/process.h"
#include "repeats.h"
#include "shell.h"

namespace profpack::test {
namespace {

// It tells its pid and waits for a line, so that the first capture misses nothing.
Arguments workload(const std::string& name) {
  const std::string here = fs::current_path();
  return {"env",
          "HOME=" + here,
          "SCALE=" + std::to_string(repeats(1, 10)),
          "TARGETS=" + target(""),
          "bash",
          "-c",
          R"(echo "pid $$"; echo ready; read -r; mkdir work; cd work; exec "$@" >../out 2>&1)",
          "bash",
          here + "/workloads/run",
          name};
}

std::string take_output() {
  const std::string output = shell("cat out");
  shell("rm -r out work");
  return output;
}

// Dumps, windows and traces, one after the other, for as long as the process lives.
void capture_until_its_end(pid_t pid, const Confinement& host) {
  const auto process = Process::open(pid);
  for (const auto deadline = Clock::now() + 5min; process && !process->has_ended();) {
    REQUIRE(Clock::now() < deadline);
    const Result result = run({profpack(), "capture", std::to_string(pid), "--cpu", "100ms",
                               "--cpu-hz", "1000", "--trace", "50ms", "-o", "-"},
                              host);
    if (result.status != 0 && process->has_ended()) return;
    REQUIRE_MESSAGE(result.status == 0, result.err);
    for (const auto& [name, entry] : OpenedBundle{result.out}.entries) {
      CHECK_MESSAGE(entry.status != "failed", entry.reason);
    }
  }
}

// One that must show in the heap profile, which proves that the probe was in it.
std::string process_of(const std::string& name) {
  const std::map<std::string, std::string> processes{
      {"make", "cc1plus"},       {"python", "python3"},     {"sqlite", "sqlite3"},
      {"go", "workload-go"},     {"rust", "workload-rust"}, {"redis", "redis-server"},
      {"postgresql", "postgres"}};
  return processes.contains(name) ? processes.at(name) : name;
}

void check_same_results(const std::string& name, const std::string& source) {
  Confinement host = host_with(source);
  host.as_ordinary_user |= name == "postgresql";  // it refuses to be root
  fs::copy(source_file("tests/programs/workloads"), "workloads");
  Target plain{workload(name), host};
  const int plain_status = plain.finish().status;
  const std::string expected = take_output();
  REQUIRE_MESSAGE(plain_status == 0, expected);

  Target profiled{Arguments{profpack(), "run", "-o", "b.tar", "--heap-rate", "1", "--block-rate",
                            "1ns", "--mutex-fraction", "1", "--cpu-hz", "1000", "--"} +
                      workload(name),
                  host};
  profiled.send("\n");
  capture_until_its_end(static_cast<pid_t>(profiled.fact("pid")), host);
  const Result result = profiled.finish();
  CHECK_MESSAGE(result.status == 0, result.err);
  CHECK(take_output() == expected);
  CHECK(OpenedBundle::from_file("b.tar")
            .profile("allocs")
            .where("process", process_of(name))
            .total() > 0);
}

void check_each(const Arguments& names) {
  for (const std::string& name : names) {
    SUBCASE(name.c_str()) {
      check_same_results(name, is_long_form() ? each_cpu_source() : "timer");
    }
  }
}

}  // namespace

TEST_SUITE_BEGIN("programs");

TEST_CASE("git, Python, sqlite, and programs in Go and Rust work the same") {
  check_each({"git", "python", "sqlite", "go", "rust"});
}

TEST_CASE("make and g++, Perl, Node and Java work the same") {
  SKIP_UNLESS(is_long_form(), "tests/run-long");
  check_each({"make", "perl", "node", "java"});
}

TEST_CASE("servers work the same under their benchmarks") {
  SKIP_UNLESS(is_long_form(), "tests/run-long");
  check_each({"redis", "memcached", "nginx", "postgresql"});
}

TEST_SUITE_END();

}  // namespace profpack::test
