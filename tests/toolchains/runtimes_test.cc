// Code with no unwind tables: assembly, and what JITs generate.
#include <algorithm>

#include "../findings/found.h"
#include "../truthful/sources.h"
#include "collectors/base/text.h"
#include "repeats.h"
#include "shell.h"

namespace profpack::test {
namespace {

std::string source(const std::string& name) { return source_file("tests/toolchains/" + name); }

bool has(const std::string& script) { return run({"sh", "-c", script}).status == 0; }

// By the program's CPU time, so that one stack is well under 1% on a busy machine too.
OpenedBundle sampled(const Child& program) {
  OpenCapture open{program, {"--cpu-hz", "500", "--only", "cpu"}};
  const double enough = cpu_ns_of(program.pid()) + (is_long_form() ? 3e9 : 0.8e9);
  wait_until("enough samples", [&] { return cpu_ns_of(program.pid()) >= enough; });
  return open.end();
}

// The functions of the chain that a stack has are a stretch of it. A JIT's names have more in them.
void check_callers(const OpenedProfile& cpu, const Chain& chain) {
  double with_all = 0;
  for (const OpenedSample& sample : cpu.samples) {
    Chain found;
    for (const std::string& function : sample.functions) {
      const auto known =
          std::ranges::find_if(chain, [&](const auto& name) { return contains(function, name); });
      if (known != chain.end() && (found.empty() || found.back() != *known))
        found.push_back(*known);
    }
    CHECK_MESSAGE((found.empty() || !std::ranges::search(chain, found).empty()),
                  join(sample.functions, " < "));
    if (found == chain) with_all += static_cast<double>(sample.values.back());
  }
  CHECK(with_all > cpu.total() / 2);
}

// The runtime leaves it behind.
struct PerfMapOf {
  const Child& program;
  ~PerfMapOf() { unlink(("/tmp/perf-" + program.id() + ".map").c_str()); }
};

}  // namespace

TEST_SUITE_BEGIN("toolchains");

TEST_CASE(
    "assembly and generated code have their true callers, and the manifest tells their share") {
  const std::string sampler = perf_source().empty() ? "ptrace" : perf_source();
  Target program{{target("no_tables"), "100"}};
  OpenCapture open{program, dense_samples(sampler)};
  for (const char* name : {"pushes", "realigns", "generated"}) program.command(name);
  const Found found{open.end()};
  const OpenedProfile cpu = found.bundle.profile("cpu");
  CHECK(check_no_false_stack(cpu.where("thread", "pushes"), {{"pushes", "run_case"}}) > 0.98);
  CHECK(check_no_false_stack(cpu.where("thread", "realigns"), {{"realigns", "run_case"}}) > 0.98);
  CHECK(check_no_false_stack(cpu.where("thread", "generated"),
                             {{"called_back", "generated", "run_case"}}) > 0.98);
  const OpenedProfile helper = cpu.under("helper_with_no_frame");
  CHECK(helper.total() > 0);
  CHECK(helper.under("keeps_sp_in_its_frame").total() == helper.total());
  CHECK(found.manifest.profiles(0).inferred() > 0.9);
}

TEST_CASE("OpenSSL's and a codec's stacks are whole") {
  const std::string tool = each_of({"openssl", "x264"});
  SKIP_UNLESS(!perf_source().empty() && has("command -v " + tool), "perf events, and " + tool);
  // x264's lookahead is left out, since it has more stack than a sample can hold.
  const std::string script =
      tool == "openssl"
          ? "for job in aes-128-gcm chacha20-poly1305 sha256; do openssl speed -seconds 1 -bytes "
            "16384 -evp $job & done; openssl speed -seconds 1 rsa2048 & wait"
          : "head -c 30M /dev/urandom | x264 --bframes 0 --no-mbtree --no-scenecut --threads 1 "
            "--input-res 320x240 --frames 60 -o "
            "/dev/null -";
  REQUIRE(run({profpack(), "run", "--only", "cpu", "--cpu-hz", "300", "-o", "b.tar.gz", "--", "sh",
               "-c", script})
              .status == 0);
  const OpenedBundle bundle = OpenedBundle::from_file("b.tar.gz");
  CHECK(bundle.profile("cpu").where("process", tool).total() > 1e8);
  CHECK(bundle["cpu"].rooted >= 0.99);
}

TEST_CASE("Node's stacks are whole, and without a flag the bundle and doctor give it") {
  SKIP_UNLESS(!perf_source().empty() && has("command -v node"), "perf events, and node");
  const Target named{{"node", "--perf-basic-prof", "--interpreted-frames-native-stack",
                      "--no-turbo-inlining", source("chain.js")}};
  const PerfMapOf map{named};
  const OpenedBundle bundle = sampled(named);
  CHECK(bundle["cpu"].rooted >= 0.99);
  check_callers(bundle.profile("cpu"), {"burnLeaf", "burnMiddle", "tick ", "processImmediate"});
  CHECK(!contains(bundle.notes, "--perf-basic-prof"));
  const Target plain{{"node", source("chain.js")}};
  CHECK_CONTAINS(sampled(plain).notes, "--perf-basic-prof");
  CHECK_CONTAINS(run({profpack(), "doctor", plain.id()}).out, "--perf-basic-prof");
}

TEST_CASE("Java's stacks are whole with frame pointers, and never false without them") {
  SKIP_UNLESS(is_long_form() && !perf_source().empty(), "the long form, and perf events");
  const bool has_flag = each_of({"with", "without"}) == "with";
  shell("javac -d . " + source("Chain.java"));
  const Target program{{"java",
                        has_flag ? "-XX:+PreserveFramePointer" : "-XX:-PreserveFramePointer",
                        "-XX:-Inline", "Chain"}};
  const PerfMapOf map{program};
  shell("jcmd " + program.id() + " Compiler.perfmap");
  const OpenedBundle bundle = sampled(program);
  check_callers(bundle.profile("cpu"), {"burnLeaf", "burnMiddle", "Chain.tick"});
  CHECK(contains(bundle.notes, "PreserveFramePointer") == !has_flag);
  if (has_flag) CHECK(bundle["cpu"].rooted >= 0.99);
}

TEST_CASE("Python's trampolines give its functions frames") {
  SKIP_UNLESS(!perf_source().empty() && !newer("python3.12").empty(),
              "perf events, and Python 3.12");
  const Target program{{newer("python3.12"), "-X", "perf", source("chain.py")}};
  const PerfMapOf map{program};
  const OpenedBundle bundle = sampled(program);
  CHECK(bundle["cpu"].rooted >= 0.99);
  check_callers(bundle.profile("cpu"), {"py::burn_leaf:", "py::burn_middle", "py::<module>"});
}

TEST_SUITE_END();

}  // namespace profpack::test
